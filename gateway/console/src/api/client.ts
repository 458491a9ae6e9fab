import { stored } from "../stored";
import type { SqlResult } from "./types";

/** Empty while nobody is logged in. */
export const token = stored("token");

export class Refusal extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export const isRefusal = (error: unknown, status: number) =>
  error instanceof Refusal && error.status === status;
export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

interface Options extends Pick<RequestInit, "method" | "signal" | "keepalive"> {
  body?: object;
  authorization?: string;
}

export async function request(route: string, { body, authorization, ...options }: Options = {}) {
  const used = token.peek();
  const headers = new Headers(body && { "Content-Type": "application/json" });
  if (authorization || used) headers.set("Authorization", authorization ?? `Bearer ${used}`);
  // Without credentials, the browser answers a 401 with no dialog of its own.
  const response = await fetch(`../api/v1${route}`, {
    method: body ? "POST" : "GET",
    ...options,
    headers,
    body: JSON.stringify(body),
    credentials: "omit",
  }).catch((error: unknown) => {
    throw options.signal?.aborted ? error : new Error("The gateway cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401 && token.peek() === used) token.value = "";
  const failure: { message?: string } = await response.json().catch(() => ({}));
  throw new Refusal(
    failure.message ?? `The gateway answered with status ${response.status}.`,
    response.status,
  );
}

/** A long result that fails breaks off, after its status has said that all is well. */
export function brokeOff(): never {
  throw new Error("The answer broke off. If it was a query's, the history has the cause.");
}

export const json = async <T>(route: string, options?: Options): Promise<T> =>
  (await request(route, options)).json().catch(brokeOff);

export const remove = (route: string) => request(route, { method: "DELETE" });

export const runSql = (body: { sql: string; session?: string; maxRows?: number }, signal?: AbortSignal) =>
  json<SqlResult>("/sql", { body: { ...body, valuesAsText: true }, signal });
