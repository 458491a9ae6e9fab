import type { Row, SqlResult } from "../api/types";
import { isNumeric } from "../sql/types";

export const [MOST_LABELS, MOST_SERIES] = [500, 10];

/** Places of columns. */
export interface Axes {
  label: number;
  value: number;
  split?: number;
}

const textOf = (row: Row, column: number) => row[column] ?? "NULL";
const distinct = (rows: Row[], column: number) => [...new Set(rows.map((row) => textOf(row, column)))];

/** Gives nothing if no column has numbers. */
export function guessAxes({ columns, rows }: SqlResult): Axes | undefined {
  const value = columns.findLastIndex(isNumeric);
  if (value < 0) return;
  const label = Math.max(
    0,
    columns.findIndex((_, at) => at !== value),
  );
  const repeats = distinct(rows, label).length < rows.length;
  const split = columns.findIndex((_, at) => at !== value && at !== label);
  return { label, value, split: repeats && split >= 0 ? split : undefined };
}

export function seriesOf({ columns, rows }: SqlResult, { label, value, split }: Axes) {
  const allLabels = distinct(rows, label);
  const places = new Map(allLabels.slice(0, MOST_LABELS).map((text, at) => [text, at]));
  const series = new Map<string, (number | null)[]>();
  let [isCut, isSummed] = [allLabels.length > MOST_LABELS, false];
  for (const row of rows) {
    const name = split === undefined ? (columns[value]?.name ?? "") : textOf(row, split);
    if (!series.has(name) && series.size < MOST_SERIES) series.set(name, Array(places.size).fill(null));
    const [points, place, number] = [
      series.get(name),
      places.get(textOf(row, label)),
      Number(row[value] ?? NaN),
    ];
    isCut ||= !points;
    if (!points || place === undefined || !Number.isFinite(number)) continue;
    isSummed ||= points[place] !== null;
    points[place] = (points[place] ?? 0) + number;
  }
  return { labels: [...places.keys()], series: [...series], isCut, isSummed };
}
