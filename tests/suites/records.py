"""Reads a file in the sqllogictest format, as SQLite defines it and as DuckDB extends it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum


class Flavour(StrEnum):
    SQLITE = "sqlite"
    DUCKDB = "duckdb"


@dataclass(slots=True)
class Record:
    line: int
    sql: str
    # It is "ok", "error" or "maybe" for a statement, and "rows" for a query.
    expects: str
    # There is a letter for each column.
    types: str = ""
    sort: str = "nosort"
    label: str = ""
    # These are the lines after "----". Without them, a query must agree with the others of its label.
    results: list[str] | None = None
    why_left_out: str = ""


@dataclass(slots=True)
class _Block:
    line: int
    lines: list[str]
    # Only a loop has these.
    body: list["_Block"] = field(default_factory=list)


_SORTS = {"nosort": "nosort", "rowsort": "rowsort", "sort": "rowsort", "valuesort": "valuesort"}
_LOOPS = {"loop", "foreach", "concurrentloop", "concurrentforeach"}
_WITH_BODY = ("query", "statement", "skipif", "onlyif")
# These change nothing that a query could see. A result shows by itself whether it is hashed.
_IGNORED = {"hash-threshold", "require", "restart", "reconnect", "sleep", "tags", "reset"}
_SIGNED = ["tinyint", "smallint", "integer", "bigint", "hugeint"]
_UNSIGNED = ["u" + it for it in _SIGNED]
_NUMERIC = [*_SIGNED, *_UNSIGNED, "float", "double"]
_TYPE_LISTS = {
    "<signed>": _SIGNED,
    "<unsigned>": _UNSIGNED,
    "<integral>": _SIGNED + _UNSIGNED,
    "<numeric>": _NUMERIC,
    "<alltypes>": [*_NUMERIC, "bool", "interval", "varchar"],
}


def _blocks(text: str) -> list[_Block]:
    """A record ends at an empty line. Any other command is one line."""
    nesting: list[list[_Block]] = [[]]
    record: list[str] | None = None
    for number, line in enumerate(text.split("\n"), 1):
        if not line:
            record = None
        elif record is not None:
            if line[0] != "#" or "----" in record:
                record.append(line)
        elif line.startswith(_WITH_BODY):
            record = [line]
            nesting[-1].append(_Block(number, record))
        elif line.strip() == "endloop" and len(nesting) > 1:
            nesting.pop()
        elif line.strip() and line[0] != "#":
            block = _Block(number, [line])
            nesting[-1].append(block)
            if line.split()[0] in _LOOPS:
                nesting.append(block.body)
    return nesting[0]


def _loop_values(command: str, words: list[str]) -> list[str]:
    if command.endswith("loop"):
        return [str(it) for it in range(int(words[0]), int(words[1]))]
    values = [value for word in words for value in _TYPE_LISTS.get(word.lower(), [word])]
    return [it for it in values if it[0] != "!" and f"!{it}" not in values]


def _unrolled(blocks: list[_Block], variables: dict[str, str]) -> Iterator[_Block]:
    for block in blocks:
        lines = block.lines
        for name, value in variables.items():
            lines = [it.replace(f"${{{name}}}", value).replace(f"{{{name}}}", value) for it in lines]
        if block.body:
            command, names, *words = lines[0].split()
            for value in _loop_values(command, words):
                parts = value.split(",") if "," in names else [value]
                yield from _unrolled(block.body, variables | dict(zip(names.split(","), parts, strict=False)))
        else:
            yield _Block(block.line, lines) if variables else block


def _record(line: int, lines: list[str], flavour: Flavour) -> Record:
    command, kind, *words = lines[0].split()
    end = lines.index("----") if "----" in lines else len(lines)
    sql, results = "\n".join(lines[1:end]), lines[end + 1 :]
    if command == "statement":
        return Record(line, sql, kind, results=results)
    if kind == "error":
        return Record(line, sql, kind, results=[" ".join(words)])
    sort = _SORTS[words.pop(0)] if words and words[0] in _SORTS else "nosort"
    label = words[0] if words else ""
    only_label = label and not results and (flavour is Flavour.DUCKDB or end == len(lines))
    return Record(line, sql, "rows", kind, sort, label, None if only_label else results)


def read_records(text: str, flavour: Flavour, engine: str) -> Iterator[Record]:
    """`engine` is the name that skipif and onlyif test."""
    halted = skipping = ""
    for block in _unrolled(_blocks(text), {}):
        lines, excluded = block.lines, ""
        while lines and lines[0].startswith(("skipif", "onlyif")):
            condition, name = lines[0].split()[:2]
            if re.search("[<=>]", name):
                halted = halted or "it follows a condition on a loop's variable"
            elif (name == engine) == (condition == "skipif"):
                excluded = "the file means it for another engine"
            lines = lines[1:]
        if not lines:
            continue
        if lines[0].startswith(("query", "statement")):
            record = _record(block.line, lines, flavour)
            record.why_left_out = halted or skipping or excluded
            yield record
            continue
        command, *words = lines[0].split()
        if excluded or halted or command in _IGNORED:
            continue
        if command == "mode":
            skipping = {"skip": "the file skips it", "unskip": ""}.get(words[0], skipping)
        elif command == "halt":
            halted = "it follows a halt"
        elif (command, *words[:1]) != ("set", "seed"):
            halted = f"it follows the command '{command}', which this runner lacks"
