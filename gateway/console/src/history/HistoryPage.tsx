import { type ChartConfiguration, HistoryIcon, useMemo, useState } from "#libraries";
import type { Query } from "../api/types";
import { CALM, useRemote } from "../api/useRemote";
import { OpenInEditor } from "../editor/OpenInEditor";
import { ABSENT, count, duration, moment, percent } from "../format";
import { link } from "../location";
import { Code } from "../widgets/Code";
import { DataTable, numberColumn, type TableColumn } from "../widgets/DataTable";
import { Dialog } from "../widgets/dialogs";
import { matches, Search } from "../widgets/forms";
import { Card, Figures, Page, Status } from "../widgets/layout";
import { PALETTE, Plot } from "../widgets/Plot";
import { RouteDetails } from "../widgets/RouteBadge";
import { Empty, Failure, Loaded } from "../widgets/states";

const MOST_QUERIES = 1000;
const COLORS = { cube: PALETTE[1], hybrid: PALETTE[2], cache: PALETTE[0], source: PALETTE[8] };

function figuresOf(queries: Query[], finished: Query[]) {
  const times = finished.map((query) => query.milliseconds).sort((a, b) => a - b);
  const quantile = (share: number) => duration(times[Math.ceil(share * times.length) - 1] ?? null);
  const onTables = finished.filter(({ route }) => route.readsSource || route.cuboids.length);
  const hits = onTables.filter(({ route }) => !route.readsSource);
  return {
    Queries: count(queries.length),
    "Cube hit rate": onTables.length ? percent(hits.length / onTables.length) : ABSENT,
    "Median latency": quantile(0.5),
    "95th percentile": quantile(0.95),
    Failed: count(queries.filter(({ state }) => state === "failed" || state === "timed out").length),
  };
}

function latencyChart(queries: Query[]): ChartConfiguration {
  const datasets = Object.entries(COLORS).map(([kind, color]) => ({
    label: kind,
    backgroundColor: color,
    borderWidth: 0,
    pointRadius: 4,
    clip: false as const,
    data: queries
      .filter(({ route }) => route.kind === kind)
      .map((query) => ({ x: query.started, y: Math.max(0.1, query.milliseconds) })),
  }));
  return {
    type: "scatter",
    data: { datasets },
    options: {
      scales: {
        x: {
          grid: { display: false },
          ticks: { maxTicksLimit: 6, maxRotation: 0, callback: (time) => moment(Number(time)) },
        },
        y: { type: "logarithmic", ticks: { maxTicksLimit: 6, callback: (time) => duration(Number(time)) } },
      },
      plugins: {
        tooltip: { callbacks: { label: ({ parsed }) => `${duration(parsed.y)} at ${moment(parsed.x)}` } },
      },
    },
  };
}

function Queries({ queries }: { queries: Query[] }) {
  const [shown, show] = useState<Query>();
  const finished = queries.filter(({ state }) => state === "finished");
  const chart = useMemo(() => latencyChart(finished), [finished.map(({ id }) => id).join()]);
  const columns: TableColumn<Query>[] = [
    { title: "Started", value: (query) => query.started, cell: (query) => moment(query.started) },
    { title: "User", value: (query) => query.user },
    {
      title: "Statement",
      kind: "wide",
      cell: (query) => (
        <button class="bare link clipped" onClick={() => show(query)}>
          <code>{query.statement.slice(0, 300)}</code>
        </button>
      ),
    },
    {
      title: "Route",
      value: (query) => query.route.kind,
      cell: (query) => <Status value={query.route.kind} />,
    },
    {
      title: "State",
      value: (query) => query.state,
      cell: ({ state }) => (state === "finished" ? state : <Status value={state} />),
    },
    numberColumn("Rows", (query) => query.rows),
    numberColumn("Latency", (query) => query.milliseconds, duration),
  ];
  return (
    <>
      <Figures of={figuresOf(queries, finished)} />
      {finished.length > 0 && (
        <Card title="Latency">
          <Plot label="Latency of each query, by route" config={chart} />
        </Card>
      )}
      <div class="card">
        <DataTable columns={columns} rows={queries} idOf={(query) => query.id} />
      </div>
      {shown && (
        <Dialog title={`Query of ${moment(shown.started)}`} onClose={() => show(undefined)}>
          <Code sql={shown.statement} />
          <div class="row actions">
            <OpenInEditor sql={shown.statement} />
          </div>
          {shown.error && <Failure message={shown.error} />}
          <RouteDetails route={shown.route} />
        </Dialog>
      )}
    </>
  );
}

export function HistoryPage() {
  const [search, setSearch] = useState("");
  return (
    <Page
      title="History"
      actions={<Search label="Find SQL, a user or a route" value={search} onChange={setSearch} />}
    >
      <Loaded remote={useRemote<Query[]>(`/queries?limit=${MOST_QUERIES}`, CALM)}>
        {(all) => {
          const found = all.filter((query) =>
            matches(search, query.statement, query.user, query.route.kind, query.state),
          );
          if (found.length) return <Queries queries={found} />;
          return (
            <div class="card">
              <Empty Icon={HistoryIcon} title={all.length ? "No query matches" : "No queries yet"}>
                Those from the <a href={link("editor")}>editor</a> and from other clients stay here while
                their engine runs.
              </Empty>
            </div>
          );
        }}
      </Loaded>
    </Page>
  );
}
