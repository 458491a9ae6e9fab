import { DownloadIcon, SquareTerminalIcon, useEffect, useState } from "#libraries";
import type { Row, SqlResult } from "../api/types";
import { count, counted, duration } from "../format";
import { onlyReads } from "../sql/script";
import { isNumeric } from "../sql/types";
import { stored } from "../stored";
import { Button } from "../widgets/Button";
import { DataTable, type TableColumn } from "../widgets/DataTable";
import { Switch } from "../widgets/forms";
import { RouteBadge } from "../widgets/RouteBadge";
import { Empty, Failure, Loading, Warning } from "../widgets/states";
import { listenForEscape } from "./editor";
import { ResultChart } from "./ResultChart";
import { download, MOST_ROWS, type Outcome, outcomes, running } from "./runs";

export const RUN_KEYS = /Mac|iP/.test(navigator.platform) ? "⌘+Enter" : "Ctrl+Enter";

const view = stored("view", "Table");

function ResultTable({ result }: { result: SqlResult }) {
  const columns = result.columns.map((column, at): TableColumn<Row> => ({
    title: column.name,
    hint: column.type,
    kind: isNumeric(column) ? "number" : undefined,
    value: ({ [at]: text = null }) => (text !== null && isNumeric(column) ? Number(text) : text),
    cell: (row) => row[at] ?? <i class="muted">NULL</i>,
  }));
  return (
    <>
      <DataTable columns={columns} rows={result.rows} />
      {!result.rows.length && <Empty title="No rows" />}
    </>
  );
}

function OutcomeView({ outcome }: { outcome: Outcome }) {
  const { sql, result, error } = outcome;
  if (!result) return error ? <Failure message={error} /> : <Empty title="Canceled" />;
  const warnings = result.warnings.map((warning) => <Warning>{warning}</Warning>);
  if (!result.columns.length) {
    const affected = result.affectedRows ? `${counted(result.affectedRows, "row")} affected · ` : "";
    return (
      <>
        {warnings}
        <Empty title="Done">
          {affected}
          {duration(result.milliseconds)}
        </Empty>
      </>
    );
  }
  return (
    <>
      <div class="row toolbar">
        <Switch
          label="View"
          options={["Table", "Chart"]}
          value={view.value}
          onChange={(name) => (view.value = name)}
        />
        <span class="muted" role="status">
          {counted(result.rows.length, "row")} · {duration(result.milliseconds)}
        </span>
        <span class="grow route-slot">{result.route && <RouteBadge route={result.route} />}</span>
        {onlyReads(sql) && (
          <Button
            title="Runs the statement again, for all its rows"
            onClick={() => (listenForEscape(), download(outcome))}
          >
            <DownloadIcon />
            Download CSV
          </Button>
        )}
      </div>
      {warnings}
      {result.truncated && (
        <Warning>These are the first {count(MOST_ROWS)} rows. A download has them all.</Warning>
      )}
      {view.value === "Chart" ? <ResultChart result={result} /> : <ResultTable result={result} />}
    </>
  );
}

function Progress({ since, statements }: { since: number; statements: number }) {
  const [now, setNow] = useState(since);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  const which = statements > 1 ? ` statement ${outcomes.value.length + 1} of ${statements}` : "";
  return (
    <Loading>
      Running{which}… {now > since && `${Math.round((now - since) / 1000)} s`}
    </Loading>
  );
}

function Outcomes({ all }: { all: Outcome[] }) {
  const [chosen, setChosen] = useState(all.length - 1);
  const outcome = all[chosen];
  return (
    <>
      {all.length > 1 && (
        <div class="statements" role="group" aria-label="Statements">
          {all.map(({ sql, error }, at) => (
            <button
              class={`bare clipped ${error ? "risky" : ""}`}
              title={sql.slice(0, 500)}
              aria-pressed={at === chosen}
              onClick={() => setChosen(at)}
            >
              {at + 1}. {sql.slice(0, 60)}
            </button>
          ))}
        </div>
      )}
      {outcome && <OutcomeView key={chosen} outcome={outcome} />}
    </>
  );
}

export function Results() {
  if (running.value) return <Progress {...running.value} />;
  if (outcomes.value.length) return <Outcomes all={outcomes.value} />;
  return (
    <Empty Icon={SquareTerminalIcon} title="Results appear here">
      <kbd>{RUN_KEYS}</kbd> runs the selection, or else all statements. <kbd>Ctrl+Space</kbd> completes a
      name.
    </Empty>
  );
}
