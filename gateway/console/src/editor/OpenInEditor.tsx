import { go } from "../location";
import { appendStatement, editor } from "./editor";

export function OpenInEditor({ sql }: { sql: string }) {
  function open(event: { currentTarget: Element }) {
    event.currentTarget.closest("dialog")?.close();
    appendStatement(sql);
    go("editor");
    editor.focus();
  }
  return (
    <button type="button" onClick={open}>
      Open in editor
    </button>
  );
}
