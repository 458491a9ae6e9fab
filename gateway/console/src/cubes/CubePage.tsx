import { useState } from "#libraries";
import { json, remove } from "../api/client";
import type { Cube, CubeName, Job } from "../api/types";
import { CALM, useRemote } from "../api/useRemote";
import { OpenInEditor } from "../editor/OpenInEditor";
import { bytes, capitalized, count } from "../format";
import { isActive, JobProgress, paceOf } from "../jobs/parts";
import { go, link } from "../location";
import { Button } from "../widgets/Button";
import { Code } from "../widgets/Code";
import { Confirmed } from "../widgets/dialogs";
import { Card, Figures, Page } from "../widgets/layout";
import { Loaded, Warning } from "../widgets/states";
import { Cuboids } from "./Cuboids";
import { JobDialog, type JobPlan, routeOf } from "./jobs";
import { JoinDiagram } from "./JoinDiagram";
import { Segments } from "./Segments";

function ActiveJobs({ database, name }: CubeName) {
  const jobs = useRemote<Job[]>(`/jobs?${new URLSearchParams({ database, cube: name })}`, paceOf).value ?? [];
  return (
    <>
      {jobs.filter(isActive).map((job) => (
        <div class="card row">
          <a href={link("jobs", job.id)}>
            {capitalized(job.kind)}, {job.state}
          </a>
          <JobProgress job={job} />
        </div>
      ))}
    </>
  );
}

function CubeView({ cube, reload }: { cube: Cube; reload: () => void }) {
  const [plan, setPlan] = useState<JobPlan>();
  const [route, isDisabled] = [routeOf(cube), cube.status === "disabled"];
  const actions = (
    <>
      <button class="primary" onClick={() => setPlan({ kind: "build" })}>
        Build
      </button>
      <button onClick={() => setPlan({ kind: "refresh" })}>Refresh</button>
      <button disabled={cube.segments.length < 2} onClick={() => setPlan({ kind: "merge" })}>
        Merge
      </button>
      <Button onClick={() => json(route, { method: "PATCH", body: { enabled: isDisabled } }).then(reload)}>
        {isDisabled ? "Enable" : "Disable"}
      </Button>
      <Confirmed
        action="Purge"
        question={`Purge ${cube.name}?`}
        consequence="Its segments are dropped and its jobs canceled. Queries read the source until it is built again."
        onConfirm={() => remove(`${route}/segments`).then(reload)}
      />
      <Confirmed
        action="Drop"
        question={`Drop ${cube.name}?`}
        consequence="Its definition and segments are lost. Its tables stay."
        onConfirm={() => remove(route).then(() => go("cubes"))}
      />
    </>
  );
  return (
    <Page title={`${cube.database}.${cube.name}`} status={cube.status} actions={actions}>
      {cube.reason && <Warning>{capitalized(cube.reason)}</Warning>}
      <ActiveJobs {...cube} />
      <Figures
        of={{
          Size: bytes(cube.bytes),
          Dimensions: count(cube.dimensions.length),
          Cuboids: count(cube.cuboidCount),
          Segments: count(cube.segments.length),
          Owner: cube.owner,
        }}
      />
      <JoinDiagram cube={cube} />
      <Segments cube={cube} onPlan={setPlan} />
      <Cuboids cube={cube} />
      <Card title="Definition" actions={<OpenInEditor sql={cube.statement} />}>
        <Code sql={cube.statement} />
      </Card>
      {plan && <JobDialog cube={cube} plan={plan} onClose={() => setPlan(undefined)} />}
    </Page>
  );
}

export function CubePage(name: CubeName) {
  const remote = useRemote<Cube>(routeOf(name), CALM);
  return <Loaded remote={remote}>{(cube) => <CubeView cube={cube} reload={remote.reload} />}</Loaded>;
}
