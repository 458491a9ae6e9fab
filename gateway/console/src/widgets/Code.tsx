import { type ComponentChildren, highlightCode, useMemo } from "#libraries";
import { dialect, highlighter } from "../sql/dialect";

const LONGEST_HIGHLIGHTED = 20_000;

function highlighted(sql: string) {
  const parts: ComponentChildren[] = [];
  highlightCode(
    sql,
    dialect.language.parser.parse(sql),
    highlighter,
    (text, classes) => parts.push(classes ? <span class={classes}>{text}</span> : text),
    () => parts.push("\n"),
  );
  return parts;
}

export function Code({ sql }: { sql: string }) {
  return (
    <pre class="code">
      {useMemo(() => (sql.length > LONGEST_HIGHLIGHTED ? sql : highlighted(sql)), [sql])}
    </pre>
  );
}
