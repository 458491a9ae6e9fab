import { type ComponentChildren, useMemo, useState } from "#libraries";
import { count } from "../format";

const PAGE_ROWS = 100;
const collator = new Intl.Collator();

type Key = string | number | null;

export interface TableColumn<T> {
  title: string;
  /** What it is sorted by, and shows unless it has a `cell`. */
  value?: (row: T) => Key;
  cell?: (row: T) => ComponentChildren;
  kind?: "number" | "wide" | "buttons";
  hint?: string;
}

export function numberColumn<T, V extends number | null>(
  title: string,
  value: (row: T) => V,
  format: (value: V) => string = count,
): TableColumn<T> {
  return { title, value, cell: (row) => format(value(row)), kind: "number" };
}

function compare(a: Key, b: Key) {
  if (a === null || b === null) return Number(b === null) - Number(a === null);
  return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b));
}

interface Props<T> {
  columns: TableColumn<T>[];
  rows: T[];
  /** Keeps a row's open dialog with that row while others come and go. */
  idOf?: (row: T) => string;
  empty?: ComponentChildren;
}

export function DataTable<T>({ columns, rows, idOf, empty }: Props<T>) {
  const [order, setOrder] = useState<{ column: number; sign: number }>();
  const [wantedPage, setPage] = useState(0);
  const sorted = useMemo(() => {
    const value = order && columns[order.column]?.value;
    return value ? rows.toSorted((a, b) => order.sign * compare(value(a), value(b))) : rows;
  }, [rows, order]);
  if (!rows.length && empty) return <>{empty}</>;

  const lastPage = Math.max(0, Math.ceil(rows.length / PAGE_ROWS) - 1);
  const page = Math.min(wantedPage, lastPage);
  const [start, end] = [page * PAGE_ROWS, Math.min(rows.length, (page + 1) * PAGE_ROWS)];

  function sortBy(column: number) {
    setOrder(
      order?.column !== column ? { column, sign: 1 } : order.sign > 0 ? { column, sign: -1 } : undefined,
    );
    setPage(0);
  }

  return (
    <div class="table">
      <div class="scrolling" key={page}>
        <table>
          <thead>
            <tr>
              {columns.map(({ title, value, kind, hint }, at) => (
                <th
                  class={kind}
                  title={hint}
                  aria-sort={order?.column === at ? (order.sign > 0 ? "ascending" : "descending") : undefined}
                >
                  {value ? (
                    <button class="bare" onClick={() => sortBy(at)}>
                      {title}
                    </button>
                  ) : (
                    title
                  )}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {sorted.slice(start, end).map((row) => (
              <tr key={idOf?.(row)}>
                {columns.map(({ value, cell, kind }) => (
                  <td class={kind}>{(cell ?? value)?.(row)}</td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {lastPage > 0 && (
        <div class="row pager">
          <span class="muted">
            {count(start + 1)}–{count(end)} of {count(rows.length)}
          </span>
          <button disabled={page === 0} onClick={() => setPage(page - 1)}>
            Previous
          </button>
          <button disabled={page === lastPage} onClick={() => setPage(page + 1)}>
            Next
          </button>
        </div>
      )}
    </div>
  );
}
