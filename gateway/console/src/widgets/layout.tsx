import type { ComponentChildren } from "#libraries";

interface Props {
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Page({ title, status, actions, children }: Props & { title: string; status?: string }) {
  return (
    <div class="page stack">
      <div class="row">
        <div class="row grow">
          <h1>{title}</h1>
          {status && <Status value={status} />}
        </div>
        {actions}
      </div>
      {children}
    </div>
  );
}

export function Card({ title, hint, actions, children }: Props & { title: string; hint?: string }) {
  return (
    <section class="card stack" aria-label={title}>
      <div class="row">
        <div class="grow">
          <h2>{title}</h2>
          {hint && <p class="muted">{hint}</p>}
        </div>
        {actions}
      </div>
      {children}
    </section>
  );
}

export function Figures({ of }: { of: Record<string, ComponentChildren> }) {
  return (
    <dl class="figures">
      {Object.entries(of).map(([name, value]) => (
        <div class="card">
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

const TONES = {
  good: ["ready", "READY", "finished", "serving", "cube"],
  info: ["running", "starting", "outdated", "cache", "ACTIVE", "IMMUTABLE"],
  warn: ["partial", "stale", "paused", "draining", "hybrid"],
  bad: ["damaged", "failed", "timed out", "unreachable"],
};

export const toneOf = (status: string) =>
  Object.entries(TONES).find(([, statuses]) => statuses.includes(status))?.[0] ?? "plain";

export const Status = ({ value }: { value: string }) => <span class={`badge ${toneOf(value)}`}>{value}</span>;
