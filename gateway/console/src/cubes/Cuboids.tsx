import { useState } from "#libraries";
import type { Cube, Cuboid } from "../api/types";
import { CALM, useRemote } from "../api/useRemote";
import { bytes, count, counted } from "../format";
import { DataTable, numberColumn, type TableColumn } from "../widgets/DataTable";
import { matches, Search, Switch } from "../widgets/forms";
import { Graph } from "../widgets/Graph";
import { Card } from "../widgets/layout";
import { Empty, Loaded } from "../widgets/states";
import { routeOf } from "./jobs";
import { labelling, latticeEdges, mostNotable } from "./lattice";

const MOST_DRAWN = 32;

const COLUMNS: TableColumn<Cuboid>[] = [
  {
    title: "Cuboid",
    kind: "wide",
    value: (cuboid) => cuboid.name,
    cell: ({ name }) => <code title={name}>{name}</code>,
  },
  numberColumn("Rows", (cuboid) => cuboid.rows),
  numberColumn("Size", (cuboid) => cuboid.bytes, bytes),
  numberColumn("Hits", (cuboid) => cuboid.hits),
];

const Label = ({ words, names }: { words: string; names: string[] }) => (
  <>
    {words && <i>{words}</i>}
    {names.map((name) => (
      <code>{name}</code>
    ))}
  </>
);

const Chips = ({ title, names }: { title: string; names: string[] }) => (
  <div class="chips">
    <small>{title}</small>
    {names.map((name) => (
      <code>{name}</code>
    ))}
  </div>
);

function Lattice({ cuboids }: { cuboids: Cuboid[] }) {
  const drawn = mostNotable(cuboids, MOST_DRAWN).sort(
    (a, b) => b.dimensions.length - a.dimensions.length || a.name.localeCompare(b.name),
  );
  const shareOf = (cuboid: Cuboid, key: "bytes" | "hits") =>
    Math.sqrt((cuboid[key] ?? 0) / Math.max(1, ...drawn.map((other) => other[key] ?? 0)));
  const { shared, varying, labelOf } = labelling(drawn);
  const nodes = drawn.map((cuboid) => (
    <div class="cuboid" title={`${cuboid.name}\n${count(cuboid.rows)} rows`}>
      <span class="disc" style={{ "--size": shareOf(cuboid, "bytes"), "--heat": shareOf(cuboid, "hits") }} />
      <div>
        <Label {...labelOf(cuboid)} />
        <small>
          {cuboid.bytes === null ? "unbuilt" : bytes(cuboid.bytes)}
          {cuboid.hits !== null && ` · ${counted(cuboid.hits, "hit")}`}
        </small>
      </div>
    </div>
  ));
  if (!drawn.length) return <Empty title="No cuboids to draw">Table indexes are in the list.</Empty>;
  return (
    <>
      {shared.length > 0 && (
        <Chips title="In every cuboid drawn, and left out of the labels" names={shared} />
      )}
      {drawn.length > 1 && <Chips title="In some of those drawn" names={varying} />}
      <Graph key={drawn.map(({ name }) => name).join()} nodes={nodes} edges={latticeEdges(drawn)} />
      {cuboids.length > drawn.length && (
        <p class="muted">
          These are the {MOST_DRAWN} most used and largest of {count(cuboids.length)}. The list has all.
        </p>
      )}
    </>
  );
}

export function Cuboids({ cube }: { cube: Cube }) {
  const remote = useRemote<Cuboid[]>(`${routeOf(cube)}/cuboids`, 2 * CALM);
  const [view, setView] = useState("Lattice");
  const [search, setSearch] = useState("");
  const actions = (
    <>
      <Search label="Find a dimension" value={search} onChange={setSearch} />
      <Switch label="View" options={["Lattice", "List"]} value={view} onChange={setView} />
    </>
  );
  return (
    <Card
      title="Cuboids"
      hint="A larger disc takes more space, and a stronger colour has more hits. Lines lead down to the cuboids that one contains."
      actions={actions}
    >
      <Loaded remote={remote}>
        {(all) => {
          const found = all.filter(({ name }) => matches(search, name));
          if (!found.length) return <Empty title="No cuboid matches" />;
          return view === "List" ? (
            <DataTable columns={COLUMNS} rows={found} />
          ) : (
            <Lattice cuboids={found.filter((cuboid) => !cuboid.isTableIndex)} />
          );
        }}
      </Loaded>
    </Card>
  );
}
