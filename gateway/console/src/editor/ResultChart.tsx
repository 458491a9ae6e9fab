import { type ChartConfiguration, useMemo, useState } from "#libraries";
import type { SqlResult } from "../api/types";
import { isNumeric } from "../sql/types";
import { Select, Switch } from "../widgets/forms";
import { PALETTE, Plot } from "../widgets/Plot";
import { Empty } from "../widgets/states";
import { type Axes, guessAxes, MOST_LABELS, MOST_SERIES, seriesOf } from "./series";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

function configOf(shape: string, { labels, series }: ReturnType<typeof seriesOf>): ChartConfiguration {
  const stacked = shape === "Stacked";
  const datasets = series.map(([label, data], at) => ({
    label,
    data,
    backgroundColor: PALETTE[at],
    borderColor: PALETTE[at],
    borderRadius: stacked ? 0 : 3,
    maxBarThickness: 72,
    pointRadius: labels.length > 60 ? 1 : 3,
  }));
  return {
    type: shape === "Lines" ? "line" : "bar",
    data: { labels, datasets },
    options: {
      interaction: { mode: "index", intersect: false },
      scales: {
        x: { stacked, grid: { display: false }, ticks: { autoSkipPadding: 12 } },
        y: {
          stacked,
          border: { display: false },
          ticks: { maxTicksLimit: 7, callback: (value) => compact.format(Number(value)) },
        },
      },
    },
  };
}

function Chart({ result, guess }: { result: SqlResult; guess: Axes }) {
  const [axes, setAxes] = useState(guess);
  const [shape, setShape] = useState("Bars");
  const data = useMemo(() => seriesOf(result, axes), [result, axes]);
  const config = useMemo(() => configOf(shape, data), [shape, data]);
  const options = result.columns.map((column, at) => ({ value: String(at), label: column.name, column }));
  const choosing = (axis: keyof Axes) => ({
    value: String(axes[axis] ?? ""),
    onChange: (place: string) => setAxes({ ...axes, [axis]: place ? Number(place) : undefined }),
  });
  return (
    <div class="chart">
      <div class="row toolbar">
        <Select
          label="Show"
          options={options.filter(({ column }) => isNumeric(column))}
          {...choosing("value")}
        />
        <Select label="by" options={options} {...choosing("label")} />
        <Select label="split by" none="nothing" options={options} {...choosing("split")} />
        <span class="grow muted">
          {data.isSummed && "Rows that share a point are added up. "}
          {data.isCut && `Only the first ${MOST_LABELS} labels and ${MOST_SERIES} series are drawn.`}
        </span>
        <Switch label="Shape" options={["Bars", "Stacked", "Lines"]} value={shape} onChange={setShape} />
      </div>
      <Plot label="Chart of the result" config={config} />
    </div>
  );
}

export function ResultChart({ result }: { result: SqlResult }) {
  const guess = useMemo(() => guessAxes(result), [result]);
  if (!guess || !result.rows.length)
    return <Empty title="Nothing to chart">A chart needs rows, and a column of numbers.</Empty>;
  return <Chart result={result} guess={guess} />;
}
