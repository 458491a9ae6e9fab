import type { Column, Table } from "../api/types";
import { quoteName, quoteText } from "../sql/quote";

/** A table in one of its roles. */
export interface Source {
  table: string;
  alias: string;
}

/** Columns are given by the `value` of their `Field`, here and in the rest of a draft. */
export interface Join extends Source {
  kind: string;
  foreign: string;
  own: string;
}

export interface Draft {
  name: string;
  fact: string;
  joins: Join[];
  dimensions: string[];
  measures: { aggregate: string; column: string }[];
  partition: string;
  format: string;
  every: string;
}

export const EMPTY_DRAFT: Draft = {
  name: "",
  fact: "",
  joins: [],
  dimensions: [],
  measures: [],
  partition: "",
  format: "yyyyMMdd",
  every: "MONTH",
};

/** The SQL of each, up to its argument. */
export const AGGREGATES = {
  Sum: "SUM(",
  Average: "AVG(",
  Minimum: "MIN(",
  Maximum: "MAX(",
  Count: "COUNT(",
  "Distinct count": "COUNT(DISTINCT ",
  "Approximate distinct count": "APPROX_COUNT_DISTINCT(",
};

export interface Field extends Column {
  alias: string;
  value: string;
  label: string;
  sql: string;
}

export const sourcesOf = ({ fact, joins }: Draft): Source[] =>
  [{ table: fact, alias: fact }, ...joins].filter(({ table }) => table);

/** The columns of all the draft's tables. Only a name that occurs twice needs its table's. */
export function fieldsOf(draft: Draft, tables: Table[]): Field[] {
  const all = sourcesOf(draft).flatMap(({ table, alias }) =>
    (tables.find(({ name }) => name === table)?.columns ?? []).map((column) => ({ ...column, alias })),
  );
  const owners = new Map(all.map(({ name, alias }) => [name, alias]));
  const shared = new Set(all.filter(({ name, alias }) => owners.get(name) !== alias).map(({ name }) => name));
  return all.map((column) => {
    const parts = shared.has(column.name) ? [column.alias, column.name] : [column.name];
    return {
      ...column,
      value: quoteName(column.alias, column.name),
      label: parts.join("."),
      sql: quoteName(...parts),
    };
  });
}

export function freeAlias(draft: Draft, table: string) {
  const taken = sourcesOf(draft).map(({ alias }) => alias);
  let alias = table;
  for (let number = 2; taken.includes(alias); number++) alias = `${table}${number}`;
  return alias;
}

export const needsFormat = (field: Field) => !/^(date|timestamp)/.test(field.type);

export function statementOf(database: string, draft: Draft, fields: Field[]) {
  const find = (value: string) => fields.find((field) => field.value === value);
  const sqlOf = (value: string) => find(value)?.sql ?? "…";
  const joins = draft.joins
    .filter(({ table }) => table)
    .map(({ kind, table, alias, foreign, own }) => {
      const role = alias === table ? "" : ` ${quoteName(alias)}`;
      return `  ${kind} ${quoteName(database, table)}${role} ON ${sqlOf(foreign)} = ${sqlOf(own)}`;
    });
  const dimensions = draft.dimensions
    .flatMap((value) => find(value) ?? [])
    .map(({ sql, label, alias, name }) =>
      label === name ? sql : `${sql} AS ${quoteName(`${alias}_${name}`)}`,
    );
  const measures = draft.measures.map(({ aggregate, column }) => `${aggregate}${sqlOf(column)})`);
  const partition = find(draft.partition);
  const format = partition && needsFormat(partition) ? ` FORMAT ${quoteText(draft.format)}` : "";
  const clauses = [
    `CREATE CUBE ${quoteName(database)}.${draft.name ? quoteName(draft.name) : "…"}`,
    `FROM ${draft.fact ? quoteName(database, draft.fact) : "…"}`,
    ...joins,
    `DIMENSIONS (${dimensions.join(", ")})`,
    measures.length && `MEASURES (${measures.join(", ")})`,
    partition && `PARTITION BY ${partition.sql}${format} EVERY ${draft.every}`,
  ];
  return clauses.filter(Boolean).join("\n");
}
