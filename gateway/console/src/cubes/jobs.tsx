import { useState } from "#libraries";
import { json } from "../api/client";
import type { Cube, CubeName, Job, Span } from "../api/types";
import { capitalized } from "../format";
import { go, path } from "../location";
import { Dialog } from "../widgets/dialogs";
import { Form, TextField } from "../widgets/forms";

export const JOB_KINDS = {
  build: "Builds what is unbuilt or stale.",
  refresh: "Builds everything again, even what is valid.",
  merge: "Merges valid segments into one, which becomes stale as a whole if any of its files changes.",
};

export interface JobPlan {
  kind: keyof typeof JOB_KINDS;
  range?: Span;
}

export const routeOf = ({ database, name }: CubeName) => path("cubes", database, name);

export async function startJob(cube: CubeName, body: Partial<Span> & { kind: string; priority?: number }) {
  go("jobs", (await json<Job>(`${routeOf(cube)}/jobs`, { body })).id);
}

export function JobDialog({
  cube,
  plan: { kind, range },
  onClose,
}: {
  cube: Cube;
  plan: JobPlan;
  onClose: () => void;
}) {
  const unit = cube.partitioning?.every.toLowerCase();
  const [type, length] = unit === "hour" ? (["datetime-local", 16] as const) : (["date", 10] as const);
  const textOf = (time?: number | null) =>
    time == null ? "" : new Date(time).toISOString().slice(0, length);
  const timeOf = (text: string) => (text ? Date.parse(unit === "hour" ? `${text}Z` : text) : null);
  const [start, setStart] = useState(textOf(range?.start));
  const [end, setEnd] = useState(textOf(range?.end));
  const [priority, setPriority] = useState("0");

  const submit = () =>
    startJob(cube, { kind, start: timeOf(start), end: timeOf(end), priority: Number(priority) });

  return (
    <Dialog title={`${capitalized(kind)} ${cube.name}`} onClose={onClose}>
      <Form action={capitalized(kind)} onSubmit={submit}>
        <p>
          {JOB_KINDS[kind]}{" "}
          {unit && `Leave the range empty for all rows, or give the starts of two ${unit}s in UTC.`}
        </p>
        <div class="row fields">
          {unit && <TextField label="From" type={type} value={start} onChange={setStart} required={!!end} />}
          {unit && (
            <TextField label="Until before" type={type} value={end} onChange={setEnd} required={!!start} />
          )}
          <TextField label="Priority" type="number" value={priority} onChange={setPriority} />
        </div>
      </Form>
    </Dialog>
  );
}
