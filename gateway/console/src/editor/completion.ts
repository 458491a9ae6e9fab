import { type CompletionSource, sql } from "#libraries";
import type { Table } from "../api/types";
import { dialect } from "../sql/dialect";
import { quoteName } from "../sql/quote";

const completionOf = (label: string, type: string, detail?: string) => ({
  label,
  type,
  detail,
  boost: 1,
  apply: /^[a-z_]\w*$/i.test(label) ? label : quoteName(label),
});

const columnsOf = (table: Table) =>
  table.columns.map(({ name, type }) => completionOf(name, "property", type));

/** The library offers columns only after a table's name and a dot. */
const columnsOfNamedTables =
  (tables: Table[]): CompletionSource =>
  (context) => {
    const word = context.matchBefore(/[\w.`]*/);
    if (!word || /[.`]/.test(word.text) || (!word.text && !context.explicit)) return null;
    if (context.tokenBefore(["String", "LineComment", "BlockComment"])) return null;
    const text = context.state.doc.toString().toLowerCase();
    return {
      from: word.from,
      options: tables.filter(({ name }) => text.includes(name)).flatMap(columnsOf),
      validFor: /^\w*$/,
    };
  };

export function sqlSupport(tables: Table[]) {
  const entries = tables.map((table) => [
    table.name.replaceAll(".", "\\."),
    { self: completionOf(table.name, "class"), children: columnsOf(table) },
  ]);
  return [
    sql({ dialect, schema: Object.fromEntries(entries), upperCaseKeywords: true }),
    dialect.language.data.of({ autocomplete: columnsOfNamedTables(tables) }),
  ];
}
