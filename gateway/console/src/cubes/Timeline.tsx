import type { Span } from "../api/types";
import { counted, span, utc } from "../format";
import { toneOf } from "../widgets/layout";

/** A segment, a stream's window, or a hole, whose status is `unbuilt`. */
export interface Stretch {
  status: string;
  range: Span;
  rows: number | null;
}

type Dated = Stretch & { range: { start: number; end: number } };

/** Windows in these states are left to the stream. */
export const OPEN = ["ACTIVE", "IMMUTABLE"];
const LANES = {
  Built: ["ready", "READY", "outdated"],
  Stale: ["stale", "damaged"],
  Holes: ["unbuilt", "REMOTE_PERSISTED", ...OPEN],
};
const [MOST_APART, MOST_TICKS] = [200, 7];

const isDated = (stretch: Stretch): stretch is Dated => stretch.range.start !== null;

/** Too many to tell apart are joined where they touch. They come in the order of their starts. */
function joined(stretches: Dated[]) {
  if (stretches.length <= MOST_APART) return stretches;
  const runs: Dated[] = [];
  for (const { status, range, rows } of stretches) {
    const last = runs.at(-1);
    if (last?.status === status && last.range.end >= range.start) {
      last.range.end = Math.max(last.range.end, range.end);
      last.rows = (last.rows ?? 0) + (rows ?? 0);
    } else {
      runs.push({ status, range: { ...range }, rows });
    }
  }
  return runs;
}

/** The list of segments has the same actions for the keyboard. */
export function Timeline({
  stretches,
  onChoose,
}: {
  stretches: Stretch[];
  onChoose: (stretch: Stretch) => void;
}) {
  const dated = stretches.filter(isDated);
  const bounds = [...new Set(dated.flatMap(({ range }) => [range.start, range.end]))].sort((a, b) => a - b);
  const [first, last] = [bounds[0], bounds.at(-1)];
  if (first === undefined || last === undefined) return null;
  const share = (length: number) => `${(100 * length) / (last - first)}%`;
  const ticks: number[] = [];
  for (const bound of bounds)
    if (bound - (ticks.at(-1) ?? -Infinity) >= (last - first) / MOST_TICKS) ticks.push(bound);

  return (
    <div class="scrolling">
      <div class="timeline">
        {Object.entries(LANES).map(([lane, statuses]) => (
          <>
            <small>{lane}</small>
            <div class="lane" role="group" aria-label={lane}>
              {joined(dated.filter(({ status }) => statuses.includes(status))).map((stretch) => (
                <button
                  class={`bare ${toneOf(stretch.status)}`}
                  tabIndex={-1}
                  title={`${span(stretch.range, "")}: ${stretch.status}, ${counted(stretch.rows ?? 0, "row")}`}
                  style={{
                    left: share(stretch.range.start - first),
                    width: share(stretch.range.end - stretch.range.start),
                  }}
                  onClick={() => OPEN.includes(stretch.status) || onChoose(stretch)}
                />
              ))}
            </div>
          </>
        ))}
        <div class="axis">
          {ticks.map((tick) => (
            <small style={{ left: share(tick - first) }}>{utc(tick)}</small>
          ))}
        </div>
      </div>
    </div>
  );
}
