import { HammerIcon, useState } from "#libraries";
import type { Job } from "../api/types";
import { useRemote } from "../api/useRemote";
import { capitalized, duration, moment, shortId } from "../format";
import { link } from "../location";
import { DataTable, numberColumn, type TableColumn } from "../widgets/DataTable";
import { matches, Search } from "../widgets/forms";
import { Page, Status } from "../widgets/layout";
import { Empty, Loaded } from "../widgets/states";
import { CubeLink, elapsed, JobActions, JobProgress, paceOf } from "./parts";

export function JobsPage() {
  const jobs = useRemote<Job[]>("/jobs", paceOf);
  const [search, setSearch] = useState("");
  const columns: TableColumn<Job>[] = [
    {
      title: "Job",
      cell: (job) => (
        <a href={link("jobs", job.id)}>
          {capitalized(job.kind)} {shortId(job.id)}
        </a>
      ),
    },
    {
      title: "Cube",
      value: (job) => job.cube,
      cell: (job) => <CubeLink database={job.database} name={job.cube} />,
    },
    { title: "State", value: (job) => job.state, cell: (job) => <Status value={job.state} /> },
    { title: "Progress", kind: "wide", cell: (job) => <JobProgress job={job} /> },
    { title: "By", value: (job) => job.submitter },
    numberColumn("Submitted", (job) => job.submitted, moment),
    numberColumn("Time", elapsed, duration),
    { title: "", kind: "buttons", cell: (job) => <JobActions job={job} onChange={jobs.reload} /> },
  ];
  return (
    <Page
      title="Jobs"
      actions={<Search label="Find a cube, user or state" value={search} onChange={setSearch} />}
    >
      <Loaded remote={jobs}>
        {(all) => (
          <div class="card">
            <DataTable
              columns={columns}
              rows={all.filter((job) =>
                matches(search, `${job.database}.${job.cube}`, job.submitter, job.state, job.kind, job.id),
              )}
              idOf={(job) => job.id}
              empty={
                <Empty Icon={HammerIcon} title={all.length ? "No job matches" : "No jobs yet"}>
                  Building, refreshing or merging a <a href={link("cubes")}>cube</a> starts one.
                </Empty>
              }
            />
          </div>
        )}
      </Loaded>
    </Page>
  );
}
