import {
  acceptCompletion,
  autocompletion,
  bracketMatching,
  closeBrackets,
  closeBracketsKeymap,
  closeCompletion,
  Compartment,
  defaultKeymap,
  EditorView,
  history,
  historyKeymap,
  keymap,
  lineNumbers,
  placeholder,
  signal,
  syntaxHighlighting,
} from "#libraries";
import type { Table } from "../api/types";
import { highlighter } from "../sql/dialect";
import { stored } from "../stored";
import { sqlSupport } from "./completion";
import { canCancel, cancel, runScript } from "./runs";

const text = stored("text");
const [language, undoing] = [new Compartment(), new Compartment()];

export const hasSelection = signal(false);

/** There is only one, so that its text and undo history outlive a visit to another page. */
export const editor = new EditorView({
  doc: text.value,
  extensions: [
    keymap.of([
      { key: "Mod-Enter", run: () => (runEditor(), true) },
      { key: "Escape", run: () => canCancel.value && (cancel(), true) },
      { key: "Tab", run: acceptCompletion },
      ...closeBracketsKeymap,
      ...defaultKeymap,
      ...historyKeymap,
    ]),
    language.of(sqlSupport([])),
    undoing.of(history()),
    syntaxHighlighting(highlighter),
    lineNumbers(),
    EditorView.lineWrapping,
    bracketMatching(),
    closeBrackets(),
    autocompletion({ icons: false }),
    placeholder("SELECT …"),
    EditorView.contentAttributes.of({ "aria-label": "SQL" }),
    EditorView.updateListener.of(({ state, docChanged }) => {
      if (docChanged) text.value = state.doc.toString();
      hasSelection.value = !state.selection.main.empty;
    }),
  ],
});

/** So that the next Esc cancels. */
export function listenForEscape() {
  editor.focus();
  closeCompletion(editor);
}

export function runEditor() {
  listenForEscape();
  const { from, to, empty } = editor.state.selection.main;
  void runScript(empty ? text.value : editor.state.sliceDoc(from, to));
}

export const completeFrom = (tables: Table[]) =>
  editor.dispatch({ effects: language.reconfigure(sqlSupport(tables)) });

/** Also forgets what undo could bring back. */
export function clearEditor() {
  editor.dispatch({ changes: { from: 0, to: editor.state.doc.length }, effects: undoing.reconfigure([]) });
  editor.dispatch({ effects: undoing.reconfigure(history()) });
}

export function insertAtCursor(sql: string) {
  editor.dispatch(editor.state.replaceSelection(sql), { scrollIntoView: true });
  editor.focus();
}

/** Selects it, so that it is all that runs. */
export function appendStatement(sql: string) {
  const [end, before] = [editor.state.doc.length, text.value.trim()];
  const gap = !before ? "" : before.endsWith(";") ? "\n\n" : "\n;\n\n";
  const insert = editor.state.toText(`${gap}${sql};`);
  editor.dispatch({
    changes: { from: end, insert },
    selection: { anchor: end + insert.length, head: end + gap.length },
    scrollIntoView: true,
  });
}
