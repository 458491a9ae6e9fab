import { CircleAlertIcon, type ComponentChildren, type LucideIcon } from "#libraries";
import type { Remote } from "../api/useRemote";

export function Empty({
  Icon,
  title,
  children,
}: {
  Icon?: LucideIcon;
  title: string;
  children?: ComponentChildren;
}) {
  return (
    <div class="empty">
      {Icon && <Icon />}
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Loading({ children = "Loading…" }: { children?: ComponentChildren }) {
  return (
    <div class="empty loading" role="status">
      <span class="spinner" />
      <p>{children}</p>
    </div>
  );
}

export function Failure({ message, retry }: { message: string; retry?: () => void }) {
  return (
    <div class="notice bad" role="alert">
      <CircleAlertIcon />
      <span>{message}</span>
      {retry && (
        <button type="button" onClick={retry}>
          Try again
        </button>
      )}
    </div>
  );
}

export const Warning = ({ children }: { children: ComponentChildren }) => (
  <div class="notice warn">
    <CircleAlertIcon />
    <span>{children}</span>
  </div>
);

export function Loaded<T>({
  remote: { value, error, reload },
  children,
}: {
  remote: Remote<T>;
  children: (value: T) => ComponentChildren;
}) {
  return (
    <>
      {error && <Failure message={error} retry={reload} />}
      {value === undefined ? !error && <Loading /> : children(value)}
    </>
  );
}
