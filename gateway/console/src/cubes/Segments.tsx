import type { Cube } from "../api/types";
import { ABSENT, bytes, capitalized, counted, span, utc } from "../format";
import { link } from "../location";
import { DataTable, numberColumn, type TableColumn } from "../widgets/DataTable";
import { Card, Status } from "../widgets/layout";
import { Empty } from "../widgets/states";
import type { JobPlan } from "./jobs";
import { OPEN, type Stretch, Timeline } from "./Timeline";

type Entry = Stretch & Partial<Cube["segments"][number]>;

const planFor = ({ status, range }: Stretch): JobPlan => ({
  kind: ["ready", "READY", "outdated"].includes(status) ? "refresh" : "build",
  range,
});

function entriesOf({ segments, holes, windows, isOnStream }: Cube): Entry[] {
  if (!isOnStream) return [...segments, ...holes.map((hole) => ({ ...hole, status: "unbuilt" }))];
  return [
    ...segments.map((it) => (it.status === "ready" ? { ...it, status: "READY" } : it)),
    ...windows.map(({ state, ...window }) => ({ ...window, status: state })),
  ];
}

export function Segments({ cube, onPlan }: { cube: Cube; onPlan: (plan: JobPlan) => void }) {
  const entries = entriesOf(cube);
  entries.sort((a, b) => (a.range.start ?? Number.MAX_VALUE) - (b.range.start ?? Number.MAX_VALUE));
  const { partitioning, newFiles } = cube;
  const columns: TableColumn<Entry>[] = [
    { title: "Range", value: ({ range }) => span(range, partitioning ? "Rows without a time" : "All rows") },
    {
      title: "Status",
      kind: "wide",
      value: (entry) => entry.status,
      cell: ({ status, reason }) => (
        <>
          <Status value={status} />{" "}
          <span class="muted" title={reason ?? undefined}>
            {reason}
          </span>
        </>
      ),
    },
    numberColumn("Rows", (entry) => entry.rows),
    numberColumn("Size", (entry) => entry.bytes ?? null, bytes),
    {
      title: "Built",
      value: (entry) => entry.built ?? null,
      cell: ({ built, job }) => (built && job ? <a href={link("jobs", job)}>{utc(built)}</a> : ABSENT),
    },
    {
      title: "",
      kind: "buttons",
      cell: (entry) =>
        OPEN.includes(entry.status) ? null : (
          <button onClick={() => onPlan(planFor(entry))}>{capitalized(planFor(entry).kind)}</button>
        ),
    },
  ];
  const unbuilt = cube.isOnStream ? "the windows that are not ready" : "holes and stale ranges";
  const hint = partitioning
    ? `By ${partitioning.every.toLowerCase()} of ${partitioning.column}, in UTC. Queries read ${unbuilt} from the source.`
    : "The cube is not partitioned. Times are in UTC.";
  return (
    <Card title="Segments" hint={hint}>
      <Timeline stretches={entries} onChoose={(stretch) => onPlan(planFor(stretch))} />
      {newFiles > 0 && !cube.isOnStream && entries.length > 0 && (
        <p class="muted">
          Not shown: {counted(newFiles, "new file")}, whose ranges the next build finds out.
        </p>
      )}
      <div class="short">
        <DataTable
          columns={columns}
          rows={entries}
          empty={<Empty title="Nothing is built yet">Until it is, queries read the source.</Empty>}
        />
      </div>
    </Card>
  );
}
