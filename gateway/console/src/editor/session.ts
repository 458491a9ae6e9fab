import { effect } from "#libraries";
import { isRefusal, json, request, token } from "../api/client";
import { stored } from "../stored";
import { notify } from "../widgets/toasts";

const DEFAULT_DATABASE = "default";

export const database = stored("database", DEFAULT_DATABASE);
let current: string | undefined;

async function open(): Promise<string> {
  const configs = { "use:database": database.value, "kyuubi.session.name": "console" };
  try {
    return (await json<{ identifier: string }>("/sessions", { body: { configs } })).identifier;
  } catch (error) {
    if (!isRefusal(error, 404) || database.value === DEFAULT_DATABASE) throw error;
    notify(`The database ${database.value} is gone, so the session uses ${DEFAULT_DATABASE}.`);
    database.value = DEFAULT_DATABASE;
    return open();
  }
}

async function replaceIfEnded() {
  try {
    if (current) await request(`/sessions/${current}`);
  } catch (error) {
    if (!isRefusal(error, 404)) throw error;
    current = undefined;
    notify("Your session had ended. This is a new one, without what you had SET.");
  }
  return (current ??= await open());
}

let pending: Promise<string> | undefined;

/** Checks first, rather than retrying a statement, which would repeat one that somebody has killed. */
export const liveSession = () => (pending ??= replaceIfEnded().finally(() => (pending = undefined)));

export function closeSession() {
  // One that cannot be closed expires.
  if (current) request(`/sessions/${current}`, { method: "DELETE", keepalive: true }).catch(() => {});
  current = undefined;
}

addEventListener("pagehide", closeSession);

effect(() => {
  if (!token.value) current = undefined;
});
