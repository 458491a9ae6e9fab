import { PlusIcon, XIcon } from "#libraries";
import type { Table } from "../api/types";
import { isNumeric } from "../sql/types";
import { IconButton } from "../widgets/Button";
import { Select, TextField } from "../widgets/forms";
import { Card } from "../widgets/layout";
import { AGGREGATES, type Draft, type Field, freeAlias, needsFormat, sourcesOf } from "./draft";

interface Props {
  draft: Draft;
  fields: Field[];
  change: (part: Partial<Draft>) => void;
}

export const REQUIRED = { required: true, none: "Choose…" };

const AddButton = ({ label, onClick }: { label: string; onClick: () => void }) => (
  <button type="button" onClick={onClick}>
    <PlusIcon />
    {label}
  </button>
);

export function JoinsCard({ draft, fields, change, tables }: Props & { tables: Table[] }) {
  const { joins } = draft;
  const add = () =>
    change({ joins: [...joins, { kind: "JOIN", table: "", alias: "", foreign: "", own: "" }] });
  return (
    <Card
      title="Lookups"
      hint="Join what your queries join."
      actions={<AddButton label="Add a lookup" onClick={add} />}
    >
      {joins.map((join, at) => {
        const set = (part: Partial<typeof join>) => change({ joins: joins.with(at, { ...join, ...part }) });
        const others = joins.toSpliced(at, 1);
        const earlier = [draft.fact, ...joins.slice(0, at).map(({ alias }) => alias)];
        return (
          <div class="row fields">
            <Select
              label="Join"
              options={["JOIN", "LEFT JOIN"]}
              value={join.kind}
              onChange={(kind) => set({ kind })}
            />
            <Select
              label="Lookup table"
              {...REQUIRED}
              options={tables.map(({ name }) => name)}
              value={join.table}
              onChange={(table) =>
                set({ table, alias: freeAlias({ ...draft, joins: others }, table), own: "" })
              }
            />
            <Select
              label="Foreign key"
              {...REQUIRED}
              options={fields.filter(({ alias }) => earlier.includes(alias))}
              value={join.foreign}
              onChange={(foreign) => set({ foreign })}
            />
            <Select
              label="Lookup key"
              {...REQUIRED}
              options={fields.filter(({ alias }) => alias === join.alias)}
              value={join.own}
              onChange={(own) => set({ own })}
            />
            <IconButton Icon={XIcon} label="Remove this lookup" onClick={() => change({ joins: others })} />
          </div>
        );
      })}
    </Card>
  );
}

export function DimensionsCard({ draft, fields, change }: Props) {
  const { dimensions } = draft;
  const toggle = (value: string) =>
    change({
      dimensions: dimensions.includes(value)
        ? dimensions.filter((other) => other !== value)
        : [...dimensions, value],
    });
  return (
    <Card title="Dimensions" hint="What queries filter and group by. A key stands for its whole lookup.">
      {sourcesOf(draft).map(({ alias }) => (
        <div class="chips" role="group" aria-label={alias}>
          <small>{alias}</small>
          {fields
            .filter((field) => field.alias === alias)
            .map(({ name, type, value }) => (
              <label title={type}>
                <input type="checkbox" checked={dimensions.includes(value)} onChange={() => toggle(value)} />
                {name}
              </label>
            ))}
        </div>
      ))}
    </Card>
  );
}

export function MeasuresCard({ draft: { measures }, fields, change }: Props) {
  const add = () => change({ measures: [...measures, { aggregate: AGGREGATES.Sum, column: "" }] });
  const aggregates = Object.entries(AGGREGATES).map(([label, value]) => ({ label, value }));
  return (
    <Card
      title="Measures"
      hint="What queries aggregate. COUNT(*) is always there."
      actions={<AddButton label="Add a measure" onClick={add} />}
    >
      {measures.map((measure, at) => {
        const set = (part: Partial<typeof measure>) =>
          change({ measures: measures.with(at, { ...measure, ...part }) });
        const needsNumbers = [AGGREGATES.Sum, AGGREGATES.Average].includes(measure.aggregate);
        return (
          <div class="row fields">
            <Select
              label="Aggregate"
              options={aggregates}
              value={measure.aggregate}
              onChange={(aggregate) => set({ aggregate })}
            />
            <Select
              label="Of column"
              {...REQUIRED}
              options={needsNumbers ? fields.filter(isNumeric) : fields}
              value={measure.column}
              onChange={(column) => set({ column })}
            />
            <IconButton
              Icon={XIcon}
              label="Remove this measure"
              onClick={() => change({ measures: measures.toSpliced(at, 1) })}
            />
          </div>
        );
      })}
    </Card>
  );
}

export function PartitionCard({ draft, fields, change }: Props) {
  const options = fields.filter(
    ({ alias, type }) => alias === draft.fact && /^(date|timestamp|string|(big)?int)/.test(type),
  );
  const chosen = options.find(({ value }) => value === draft.partition);
  return (
    <Card title="Segments" hint="With a time column, a build takes only the ranges that have changed.">
      <div class="row fields">
        <Select
          label="Partition by"
          none="Nothing"
          options={options}
          value={draft.partition}
          onChange={(partition) => change({ partition })}
        />
        {chosen && needsFormat(chosen) && (
          <TextField label="Format" required value={draft.format} onChange={(format) => change({ format })} />
        )}
        {chosen && (
          <Select
            label="Every"
            options={["HOUR", "DAY", "MONTH", "YEAR"]}
            value={draft.every}
            onChange={(every) => change({ every })}
          />
        )}
      </div>
    </Card>
  );
}
