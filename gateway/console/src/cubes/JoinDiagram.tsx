import { TableIcon } from "#libraries";
import type { Cube, CubeTable } from "../api/types";
import { Graph } from "../widgets/Graph";
import { Card } from "../widgets/layout";

function Chips({ title, items }: { title: string; items: { name: string; sql: string }[] }) {
  if (!items.length) return null;
  return (
    <div class="chips">
      <small>{title}</small>
      {items.map(({ name, sql }) => (
        <code title={sql}>{name}</code>
      ))}
    </div>
  );
}

function TableNode({ cube, table, place }: { cube: Cube; table: CubeTable; place: number }) {
  const isFact = place === 0;
  return (
    <div class={`table-node ${isFact ? "fact" : ""}`}>
      <div class="row" title={`${table.database}.${table.name}`}>
        <TableIcon />
        <strong class="grow">{table.alias}</strong>
        <small>{isFact ? "facts" : table.join && `${table.join.kind} join`}</small>
      </div>
      {table.join?.keys.map(({ foreign, own }) => (
        <p class="muted">
          {foreign} = {own}
        </p>
      ))}
      <Chips
        title="Dimensions"
        items={cube.dimensions.filter((dimension) => (dimension.table ?? 0) === place)}
      />
      {isFact && <Chips title="Measures" items={cube.measures} />}
    </div>
  );
}

export function JoinDiagram({ cube }: { cube: Cube }) {
  const edges = cube.tables.flatMap(({ join }, to) => {
    const parents = to === 0 ? [] : join?.parents.length ? join.parents : [0];
    return parents.map((from) => ({ from, to, class: join?.kind === "left" ? "dashed" : undefined }));
  });
  const nodes = cube.tables.map((table, at) => <TableNode cube={cube} table={table} place={at} />);
  return (
    <Card title="Joins">
      <Graph nodes={nodes} edges={edges} />
    </Card>
  );
}
