import { computed, effect, signal } from "#libraries";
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
export const running = signal<{ since: number; statements: number } | undefined>(undefined);

/** Grows whenever tables may have changed. */
export const schemaVersion = signal(0);

/** A script and downloads can overlap. The last to start is the first to be canceled. */
const underway = signal<AbortController[]>([]);
export const canCancel = computed(() => underway.value.length > 0);
export const cancel = () => underway.peek().at(-1)?.abort();

async function cancelable(work: (signal: AbortSignal) => Promise<void>) {
  const controller = new AbortController();
  underway.value = [...underway.value, controller];
  try {
    await work(controller.signal);
  } catch (error) {
    if (!controller.signal.aborted) throw error;
  } finally {
    underway.value = underway.value.filter((other) => other !== controller);
  }
}

effect(() => {
  if (token.value) return;
  for (const controller of underway.peek()) controller.abort();
  outcomes.value = [];
});

async function execute(sql: string, session: string, signal?: AbortSignal) {
  const result = await runSql({ sql, session, maxRows: MOST_ROWS }, signal);
  database.value = result.database ?? database.value;
  return result;
}

export const runAside = async (sql: string) => execute(sql, await liveSession());

async function runInTurn(statements: string[], signal: AbortSignal) {
  const session = liveSession();
  for (const sql of statements) {
    const outcome: Outcome = { sql, database: database.value };
    try {
      outcome.result = await execute(sql, await session, signal);
    } catch (error) {
      if (!signal.aborted) outcome.error = messageOf(error);
    }
    if (token.value) outcomes.value = [...outcomes.value, outcome];
    if (!outcome.result) break;
  }
}

export async function runScript(script: string) {
  const statements = statementsOf(script);
  if (running.value || !statements.length) return;
  running.value = { since: Date.now(), statements: statements.length };
  outcomes.value = [];
  await cancelable((signal) => runInTurn(statements, signal));
  running.value = undefined;
  if (!statements.every(onlyReads)) schemaVersion.value++;
}

async function saveCsv(outcome: Outcome, signal: AbortSignal) {
  const session = await liveSession();
  if (outcome.database !== database.value) {
    throw new Error(`This result came from the database ${outcome.database}. Switch back to it to download.`);
  }
  const response = await request("/sql", { body: { sql: outcome.sql, session, format: "csv" }, signal });
  // Excel reads UTF-8 only after a byte order mark.
  const file = new Blob(["\ufeff", await response.blob().catch(brokeOff)], { type: "text/csv" });
  const anchor = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: "result.csv",
  });
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), 60_000);
}

/** Runs the statement again, for all its rows. */
export const download = (outcome: Outcome) => cancelable((signal) => saveCsv(outcome, signal));
