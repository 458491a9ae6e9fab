const QUOTED = /'(?:\\[^]|[^'\\])*'?|"(?:\\[^]|[^"\\])*"?|`[^`]*`?/;
const TOKEN = new RegExp(`${QUOTED.source}|--.*|/\\*|\\S`, "g");

/** Comments nest. Gives nothing for one that is never closed. */
function endOfComment(script: string, start: number) {
  let depth = 0;
  for (const mark of script.slice(start).matchAll(/\/\*|\*\//g)) {
    depth += mark[0] === "/*" ? 1 : -1;
    if (depth === 0) return start + mark.index + 2;
  }
}

/** Cuts at the semicolons outside quotes and comments. Each statement starts with its first word. */
export function statementsOf(script: string): string[] {
  const [statements, tokens] = [[] as string[], new RegExp(TOKEN)];
  let start: number | undefined;
  for (let token; (token = tokens.exec(script));) {
    if (token[0] === ";") {
      if (start !== undefined) statements.push(script.slice(start, token.index));
      start = undefined;
    } else if (token[0] === "/*") {
      const end = endOfComment(script, token.index);
      if (end === undefined) start ??= token.index;
      tokens.lastIndex = end ?? script.length;
    } else if (!token[0].startsWith("--")) {
      start ??= token.index;
    }
  }
  return start === undefined ? statements : [...statements, script.slice(start)];
}

/** Whether running it again changes nothing. It errs towards no, since WITH and EXPLAIN can lead to a write. */
export function onlyReads(statement: string) {
  const words = statement.replace(new RegExp(`${QUOTED.source}|--.*|/\\*[^]*?\\*/`, "g"), " ");
  if (/^(show|describe|desc)\b/i.test(words)) return true;
  return (
    /^[(\s]*(select|with|values|explain)\b/i.test(words) && !/\b(insert|delete|into|create)\b/i.test(words)
  );
}
