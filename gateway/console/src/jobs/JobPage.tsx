import { useLayoutEffect, useRef } from "#libraries";
import type { Job } from "../api/types";
import { useRemote } from "../api/useRemote";
import { capitalized, duration, moment, span } from "../format";
import { path } from "../location";
import { Card, Figures, Page } from "../widgets/layout";
import { Empty, Failure, Loaded } from "../widgets/states";
import { CubeLink, elapsed, JobActions, JobProgress, paceOf } from "./parts";

/** Follows the end, unless the reader has scrolled up. */
function Log({ text }: { text: string }) {
  const [element, follows] = [useRef<HTMLPreElement>(null), useRef(true)];
  useLayoutEffect(() => {
    if (follows.current) element.current?.scrollTo({ top: element.current.scrollHeight });
  }, [text]);
  const onScroll = ({ currentTarget: log }: { currentTarget: Element }) =>
    (follows.current = log.scrollHeight - log.scrollTop - log.clientHeight < 20);
  return (
    <pre class="code" role="log" tabIndex={0} ref={element} onScroll={onScroll}>
      {text}
    </pre>
  );
}

export function JobPage({ id }: { id: string }) {
  const remote = useRemote<Job>(path("jobs", id), (job) => paceOf([job]));
  return (
    <Loaded remote={remote}>
      {(job) => (
        <Page
          title={`${capitalized(job.kind)} of ${job.cube}`}
          status={job.state}
          actions={<JobActions job={job} onChange={remote.reload} />}
        >
          {job.error && <Failure message={job.error} />}
          <div class="card">
            <JobProgress job={{ ...job, error: null }} />
          </div>
          <Figures
            of={{
              Cube: <CubeLink database={job.database} name={job.cube} />,
              "Range (UTC)": span(job.range, "All rows"),
              "Submitted by": job.submitter,
              Submitted: moment(job.submitted),
              Time: duration(elapsed(job)),
            }}
          />
          <Card title="Log" hint={`Job ${job.id} · priority ${job.priority} · attempts: ${job.attempts}`}>
            {job.log ? (
              <Log text={job.log} />
            ) : (
              <Empty
                title={
                  job.log === null
                    ? "The log is for those who may read the cube's tables whole"
                    : "Nothing is logged yet"
                }
              />
            )}
          </Card>
        </Page>
      )}
    </Loaded>
  );
}
