import { BoxesIcon, PlusIcon } from "#libraries";
import type { Cube } from "../api/types";
import { CALM, useRemote } from "../api/useRemote";
import { bytes } from "../format";
import { CubeLink } from "../jobs/parts";
import { link } from "../location";
import { DataTable, numberColumn, type TableColumn } from "../widgets/DataTable";
import { Page, Status } from "../widgets/layout";
import { Empty, Loaded } from "../widgets/states";
import { Recommendations } from "./Recommendations";

const COLUMNS: TableColumn<Cube>[] = [
  { title: "Cube", value: (cube) => `${cube.database}.${cube.name}`, cell: (cube) => <CubeLink {...cube} /> },
  {
    title: "Status",
    kind: "wide",
    value: (cube) => cube.status,
    cell: (cube) => (
      <>
        <Status value={cube.status} />{" "}
        <span class="muted" title={cube.reason ?? undefined}>
          {cube.reason}
        </span>
      </>
    ),
  },
  { title: "Facts", value: (cube) => cube.tables[0]?.name ?? null },
  { title: "Owner", value: (cube) => cube.owner },
  numberColumn("Cuboids", (cube) => cube.cuboidCount),
  numberColumn("Segments", (cube) => cube.segments.length),
  numberColumn("Size", (cube) => cube.bytes, bytes),
];

export function CubesPage() {
  const empty = (
    <Empty Icon={BoxesIcon} title="No cubes yet">
      A cube precomputes aggregates, and queries on its tables use it by themselves.
    </Empty>
  );
  return (
    <Page
      title="Cubes"
      actions={
        <a class="button primary" href={link("cubes", "new")}>
          <PlusIcon />
          New cube
        </a>
      }
    >
      <Loaded remote={useRemote<Cube[]>("/cubes", 3 * CALM)}>
        {(cubes) => (
          <div class="card">
            <DataTable columns={COLUMNS} rows={cubes} empty={empty} />
          </div>
        )}
      </Loaded>
      <Recommendations />
    </Page>
  );
}
