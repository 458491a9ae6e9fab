import { effect, signal } from "#libraries";
import { brokeOff, messageOf, request, runSql, token } from "../api/client";
import type { SqlResult } from "../api/types";
import { onlyReads, statementsOf } from "../sql/script";
import { database, liveSession } from "./session";

export const MOST_ROWS = 10_000;

/** With neither a result nor an error, it was canceled. */
export interface Outcome {
  sql: string;
  database: string;
  result?: SqlResult;
  error?: string;
}

/** Of the last script, up to its first failure. */
export const outcomes = signal<Outcome[]>([]);
export const running = signal<{ since: number; statements: number; controller: AbortController } | undefined>(
  undefined,
);

/** Grows whenever tables may have changed. */
export const schemaVersion = signal(0);

export const cancel = () => running.peek()?.controller.abort();

effect(() => {
  if (token.value) return;
  cancel();
  outcomes.value = [];
});

async function execute(sql: string, session: string, signal?: AbortSignal) {
  const result = await runSql({ sql, session, maxRows: MOST_ROWS }, signal);
  database.value = result.database ?? database.value;
  return result;
}

export const runAside = async (sql: string) => execute(sql, await liveSession());

export async function runScript(script: string) {
  const [statements, controller] = [statementsOf(script), new AbortController()];
  if (running.value || !statements.length) return;
  running.value = { since: Date.now(), statements: statements.length, controller };
  outcomes.value = [];
  const session = liveSession();
  for (const sql of statements) {
    const outcome: Outcome = { sql, database: database.value };
    try {
      outcome.result = await execute(sql, await session, controller.signal);
    } catch (error) {
      if (!controller.signal.aborted) outcome.error = messageOf(error);
    }
    if (token.value) outcomes.value = [...outcomes.value, outcome];
    if (!outcome.result) break;
  }
  running.value = undefined;
  if (!statements.every(onlyReads)) schemaVersion.value++;
}

/** Runs the statement again, for all its rows. */
export async function download(outcome: Outcome) {
  const session = await liveSession();
  if (outcome.database !== database.value) {
    throw new Error(`This result came from the database ${outcome.database}. Switch back to it to download.`);
  }
  const response = await request("/sql", { body: { sql: outcome.sql, session, format: "csv" } });
  // Excel reads UTF-8 only after a byte order mark.
  const file = new Blob(["\ufeff", await response.blob().catch(brokeOff)], { type: "text/csv" });
  const anchor = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: "result.csv",
  });
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), 60_000);
}
