"""Shorter versions of a statement. Many are not valid, which the engine is left to find out."""

import re
from collections.abc import Iterator

_CLAUSE = (
    r"SELECT(?: DISTINCT)?|FROM|WHERE|GROUP BY|HAVING|ORDER BY|VALUES|UNION(?: ALL)?|INTERSECT|EXCEPT"
    r"|(?:LEFT |RIGHT |FULL )?JOIN|DIMENSIONS|MEASURES|PARTITION BY|CUBOIDS|AGGREGATION GROUP"
)
_TOKEN = re.compile(rf"'(?:\\.|[^'\\])*'|[(),]|\b(?:AND|OR|{_CLAUSE})\b")
_SEPARATORS = (",", "AND", "OR")

Span = tuple[int, int]


def _of_items(start: int, separators: list[Span], end: int) -> Iterator[Span]:
    """Runs of a list's items, each with as many separators."""
    count = len(separators) + 1
    length = count // 2
    while length:
        yield start, separators[length - 1][1]
        for first in range(length, count, length):
            last = first + length - 1
            yield separators[first - 1][0], separators[last][0] if last < count - 1 else end
        length //= 2


def _of_level(start: int, tokens: list[re.Match[str]], end: int) -> Iterator[Span]:
    """What can go between a pair of parentheses. An ORDER BY goes whole, with its LIMIT, or not at all."""
    clause, clause_start = "", start
    separators: list[Span] = []
    for token in [*tokens, None]:
        if token and token[0] in _SEPARATORS:
            separators.append(token.span())
            continue
        stop = token.start() if token else end
        if clause != "ORDER BY":
            yield from _of_items(start, separators, stop)
        if clause and not clause.startswith(("SELECT", "FROM", "VALUES", "DIMENSIONS")):
            yield clause_start, end if clause.startswith(("UNION", "INTERSECT", "EXCEPT")) else stop
        if token:
            clause, clause_start, start, separators = token[0], token.start(), token.end(), []


def cuts(sql: str) -> list[str]:
    """The shortest come first."""
    found: list[str] = []
    spans: list[Span] = []
    levels: list[tuple[int, list[re.Match[str]]]] = [(0, [])]
    for token in _TOKEN.finditer(sql):
        if token[0] == "(":
            levels.append((token.end(), []))
        elif token[0] == ")":
            start, tokens = levels.pop()
            is_query = sql.startswith("SELECT", start)
            if is_query and sql.startswith(("SELECT", "WITH")):
                found.append(sql[start : token.start()])
            # Neither a row nor a window loses a part.
            if not sql.startswith("INSERT") and not sql.endswith("OVER (", 0, start):
                spans += _of_level(start, tokens, token.start())
        elif not token[0].startswith("'"):
            levels[-1][1].append(token)
    spans += _of_level(0, levels[0][1], len(sql))
    found += [f"{sql[:start].rstrip()} {sql[end:].lstrip()}".strip() for start, end in spans]
    tidy = (re.sub(r"(?<=\() | (?=[,)])", "", it) for it in found)
    return sorted(dict.fromkeys(tidy), key=len)
