import { useState } from "#libraries";
import { runSql } from "../api/client";
import { OpenInEditor } from "../editor/OpenInEditor";
import { useDatabases, useTables } from "../editor/schema";
import { database as editorDatabase } from "../editor/session";
import { go } from "../location";
import { Code } from "../widgets/Code";
import { Form, Select, TextField } from "../widgets/forms";
import { Card, Page } from "../widgets/layout";
import { Loaded, Warning } from "../widgets/states";
import { type Draft, EMPTY_DRAFT, fieldsOf, statementOf } from "./draft";
import { DimensionsCard, JoinsCard, MeasuresCard, PartitionCard, REQUIRED } from "./DraftCards";

export function NewCubePage() {
  const [database, setDatabase] = useState(editorDatabase.value);
  const [draft, setDraft] = useState(EMPTY_DRAFT);
  const [databases, remoteTables] = [useDatabases(), useTables(database)];
  const tables = remoteTables.value ?? [];
  const change = (part: Partial<Draft>) => setDraft({ ...draft, ...part });
  const props = { draft, change, fields: fieldsOf(draft, tables) };
  const sql = statementOf(database, draft, props.fields);
  const startOver = (fact: string) => setDraft({ ...EMPTY_DRAFT, name: draft.name, fact });

  function chooseDatabase(name: string) {
    setDatabase(name);
    startOver("");
  }

  const create = () => runSql({ sql }).then(() => go("cubes", database, draft.name));

  return (
    <Page title="New cube">
      <div class="designer">
        <Form action="Create cube" onSubmit={create}>
          <Card title="Facts" hint="The large table whose rows are aggregated.">
            <div class="row fields">
              <TextField
                label="Cube name"
                required
                takesFocus
                value={draft.name}
                onChange={(name) => change({ name })}
              />
              <Select
                label="Database"
                options={databases.value ?? [database]}
                value={database}
                onChange={chooseDatabase}
              />
              <Select
                label="Fact table"
                {...REQUIRED}
                options={tables.map(({ name }) => name)}
                value={draft.fact}
                onChange={startOver}
              />
            </div>
            <Loaded remote={remoteTables}>
              {({ length }) =>
                !length && <Warning>The database {database} has no tables that you may read.</Warning>
              }
            </Loaded>
          </Card>
          {draft.fact && (
            <>
              <JoinsCard {...props} tables={tables} />
              <DimensionsCard {...props} />
              <MeasuresCard {...props} />
              <PartitionCard {...props} />
            </>
          )}
        </Form>
        <Card title="Statement" actions={<OpenInEditor sql={sql} />}>
          <Code sql={sql} />
          <p class="muted">
            Cubegate chooses the cuboids. For your own, or for expressions and options, go on in the editor.
          </p>
        </Card>
      </div>
    </Page>
  );
}
