import { PlayIcon, SquareIcon, useEffect, useLayoutEffect, useRef } from "#libraries";
import { messageOf } from "../api/client";
import { quoteName } from "../sql/quote";
import { Select } from "../widgets/forms";
import { notify } from "../widgets/toasts";
import { completeFrom, editor, hasSelection, runEditor } from "./editor";
import { Results, RUN_KEYS } from "./Results";
import { canCancel, cancel, runAside, running } from "./runs";
import { useDatabases, useTables } from "./schema";
import { SchemaTree } from "./SchemaTree";
import { database } from "./session";

const switchTo = (name: string) =>
  runAside(`USE ${quoteName(name)}`).catch((error) => notify(messageOf(error), { isError: true }));

export function EditorPage() {
  const frame = useRef<HTMLDivElement>(null);
  const [databases, tables] = [useDatabases(), useTables(database.value).value];
  useEffect(() => completeFrom(tables ?? []), [tables]);
  useLayoutEffect(() => {
    frame.current?.append(editor.dom);
    editor.focus();
  }, []);

  return (
    <div class="workbench">
      <SchemaTree databases={databases} />
      <div class="desk">
        <div class="row toolbar">
          <button class="primary" title={RUN_KEYS} disabled={!!running.value} onClick={runEditor}>
            <PlayIcon />
            {hasSelection.value ? "Run selection" : "Run"}
          </button>
          <button title="Esc" disabled={!canCancel.value} onClick={cancel}>
            <SquareIcon />
            Cancel
          </button>
          <span class="grow" />
          <Select
            label="Database"
            value={database.value}
            options={[...new Set([...(databases.value ?? []), database.value])]}
            onChange={switchTo}
          />
        </div>
        <div class="editor" ref={frame} />
        <section class="results" aria-label="Results">
          <Results />
        </section>
      </div>
    </div>
  );
}
