"""Tells set-up from queries, and adapts set-up to what Cubegate has."""

import re
from dataclasses import dataclass

_QUOTED = r"""'(?:[^']|'')*'|"[^"]*"|`[^`]*`"""
_TOKEN = re.compile(rf"{_QUOTED}|--[^\n]*|/\*.*?\*/|[][(){{}},;]", re.DOTALL)
_NAME = r"""(?:\w+|"[^"]+"|`[^`]+`)"""
_PATH = rf"(?:{_NAME}\.)*({_NAME})"
_FLAGS = re.IGNORECASE | re.DOTALL

_QUERY = re.compile(r"[\s(]*(SELECT|WITH|VALUES|FROM|TABLE|PIVOT|UNPIVOT)\b", _FLAGS)
_WRITE = re.compile(rf"\b(?:INSERT\s+(?:OR\s+\w+\s+)?INTO|DELETE\s+FROM|UPDATE)\s+{_PATH}", _FLAGS)
_TARGET = re.compile(
    r"(?:CREATE(?:\s+(?:OR|REPLACE|TEMP|TEMPORARY|RECURSIVE))*\s+\w+|DROP\s+\w+|ALTER\s+\w+|PREPARE|COPY"
    r"|TRUNCATE(?:\s+TABLE)?|(?:MERGE|REPLACE)\s+INTO|INSERT\s+OVERWRITE(?:\s+TABLE)?)"
    rf"\s+(?:IF\s+(?:NOT\s+)?EXISTS\s+)?{_PATH}",
    _FLAGS,
)
_ABOUT_ENGINE = re.compile(
    r"(PRAGMA|SET|RESET|CALL|EXPLAIN|DESC|DESCRIBE|SHOW|SUMMARIZE|ANALYZE|VACUUM|REINDEX|CHECKPOINT|INSTALL"
    r"|LOAD|EXECUTE|DEALLOCATE|(CREATE|DROP)\s+(UNIQUE\s+)?INDEX)\b",
    _FLAGS,
)
_CREATE = re.compile(
    rf"CREATE\s+(?P<replace>OR\s+REPLACE\s+)?(?:TEMP(?:ORARY)?\s+)?(?P<kind>TABLE|VIEW)\s+"
    rf"(?P<guard>IF\s+NOT\s+EXISTS\s+)?(?P<name>{_PATH})(?P<rest>.*)",
    _FLAGS,
)
_TABLE_CONSTRAINT = re.compile(r"(CONSTRAINT\s|(PRIMARY|FOREIGN)\s+KEY|(UNIQUE|CHECK)\s*\()", _FLAGS)
# DEFAULT and COLLATE stay, and so are refused, because they would change rows.
_COLUMN_CONSTRAINT = re.compile(
    rf"\s+(PRIMARY\s+KEY|UNIQUE\b|NOT\s+NULL|(?<!DEFAULT\s)NULL\b|CHECK\s*\(.*\)|REFERENCES\s+{_PATH}(\s*\(.*?\))?)",
    _FLAGS,
)
# DuckDB names the column of such a table after its function.
_BARE_SERIES = re.compile(
    r"\bFROM\s+(range|generate_series)\s*\([^()]*\)(?=\s*($|\)|(WHERE|ORDER|UNION)\b))", _FLAGS
)
_INSERT = re.compile(r"INSERT\s+INTO\s+([\w.]+)\s*(?:\(([\w\s,]+)\)\s*|\s)VALUES\s*\((.*)\)", _FLAGS)
# Other values could change each other's types by standing in one list.
_SIMPLE_VALUE = re.compile(r"-?\d+|NULL|'[^'\\]*'", _FLAGS)


def split(text: str, separator: str) -> list[str]:
    """Cuts at each separator outside quotes and brackets, and drops comments before a part."""
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == separator and not depth:
            parts.append(text[start : token.start()])
            start = token.end()
        elif token[0].startswith(("--", "/*")) and not text[start : token.start()].strip():
            start = token.end()
    return [it.strip() for it in (*parts, text[start:]) if it.strip()]


def is_query(sql: str) -> bool:
    start = _QUERY.match(sql)
    return start is not None and not (start[1].upper() == "WITH" and _WRITE.search(sql))


def is_about_engine(sql: str) -> bool:
    """Settings, plans and indexes are the other engine's own business."""
    return bool(_ABOUT_ENGINE.match(sql))


def target_of(sql: str) -> str | None:
    """The name of what a statement makes or changes."""
    found = _TARGET.match(sql) or _WRITE.search(sql)
    return found[1].strip('"`').lower() if found else None


def starts_afresh(sql: str) -> bool:
    """Whether the statement's target no longer depends on what it was."""
    return bool(re.match(r"(CREATE|DROP)\s", sql, _FLAGS))


def _with_named_series(sql: str) -> str:
    return _BARE_SERIES.sub(r"\g<0> AS \1(\1)", sql)


def adapted(sql: str) -> list[str]:
    """Statements with the same effect, without constraints, TEMPORARY or CREATE OR REPLACE TABLE."""
    create = _CREATE.fullmatch(sql)
    if not create:
        return [_with_named_series(sql)]
    name, rest, guard = create["name"], create["rest"].strip(), create["guard"] or ""
    if create["kind"].upper() == "VIEW":
        return [f"CREATE {create['replace'] or ''}VIEW {guard}{name} {rest}"]
    if rest.startswith("(") and rest.endswith(")") and not re.search(r"\)\s*AS\b", rest, _FLAGS):
        columns = [it for it in split(rest[1:-1], ",") if not _TABLE_CONSTRAINT.match(it)]
        rest = "(" + ", ".join(_COLUMN_CONSTRAINT.sub("", it) for it in columns) + ")"
    drop = [f"DROP TABLE IF EXISTS {name}"] if create["replace"] else []
    return [*drop, f"CREATE TABLE {guard}{name} {_with_named_series(rest)}"]


@dataclass
class Insert:
    """An INSERT of one row. Rows with the same head can go in one statement."""

    head: str
    row: str


def as_insert(sql: str) -> Insert | None:
    insert = _INSERT.fullmatch(sql)
    if not insert:
        return None
    table, columns, values = insert[1], split(insert[2] or "", ","), split(insert[3], ",")
    if not all(map(_SIMPLE_VALUE.fullmatch, values)) or len(columns) not in (0, len(values)):
        return None
    if columns:
        values = [value for _, value in sorted(zip(columns, values, strict=True))]
        table += f" ({', '.join(sorted(columns))})"
    return Insert(f"INSERT INTO {table} VALUES", f"({', '.join(values)})")
