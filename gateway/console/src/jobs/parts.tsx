import { json } from "../api/client";
import type { Job } from "../api/types";
import { BRISK, CALM } from "../api/useRemote";
import { percent } from "../format";
import { link } from "../location";
import { Button } from "../widgets/Button";
import { Confirmed } from "../widgets/dialogs";
import { toneOf } from "../widgets/layout";

export const isActive = (job: Job) => ["pending", "running"].includes(job.state);

export const paceOf = (jobs: Job[]) => (jobs.some(isActive) ? BRISK : CALM);

export function elapsed(job: Job) {
  const end = job.state === "running" ? Date.now() : job.ended;
  return job.started === null || end === null ? null : Math.max(0, end - job.started);
}

export const CubeLink = ({ database, name }: { database: string; name: string }) => (
  <a href={link("cubes", database, name)}>
    {database}.{name}
  </a>
);

export function JobProgress({ job }: { job: Job }) {
  return (
    <div class={`progress ${toneOf(job.state)}`}>
      <progress value={job.progress} aria-label="Progress" />
      <span>{percent(job.progress)}</span>
      <span class="muted clipped" title={job.error ?? undefined}>
        {job.error ?? job.step}
      </span>
    </div>
  );
}

export function JobActions({ job, onChange }: { job: Job; onChange: () => void }) {
  const steer = (action: string) => () =>
    json(`/jobs/${job.id}`, { method: "PUT", body: { action } }).finally(onChange);
  return (
    <>
      {isActive(job) && <Button onClick={steer("pause")}>Pause</Button>}
      {job.state === "paused" && <Button onClick={steer("resume")}>Resume</Button>}
      {job.state === "failed" && <Button onClick={steer("resume")}>Retry</Button>}
      {(isActive(job) || job.state === "paused") && (
        <Confirmed
          action="Cancel job"
          question={`Cancel the ${job.kind} of ${job.cube}?`}
          consequence="The segments that it has finished stay. It cannot be resumed."
          onConfirm={steer("cancel")}
        />
      )}
    </>
  );
}
