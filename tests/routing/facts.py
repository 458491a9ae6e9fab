"""Whether a query aggregates a table, judged from DuckDB's syntax tree and so without Cubegate."""

import json
from collections.abc import Iterator
from typing import Any

import duckdb

Node = dict[str, Any]

_AGGREGATES = {
    name
    for (name,) in duckdb.execute(
        "SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
    ).fetchall()
} | {"collect_set", "intersect_count", "percentile", "percentile_approx"}


def _nodes(tree: object, stop_at: str | None = None) -> Iterator[Node]:
    if isinstance(tree, dict):
        if stop_at is not None and tree.get("type") == stop_at:
            return
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from _nodes(child, stop_at)


def _groups(select: Node) -> bool:
    """A window function keeps its rows, so it does not count."""
    own = _nodes(list(select.values()), stop_at="SELECT_NODE")
    return bool(select["group_sets"]) or any(
        node.get("type") == "DISTINCT_MODIFIER"
        or (node.get("class") == "FUNCTION" and node["function_name"].lower() in _AGGREGATES)
        for node in own
    )


def _reads(tree: object, names: set[str]) -> bool:
    return any(it.get("type") == "BASE_TABLE" and it["table_name"].lower() in names for it in _nodes(tree))


def aggregates(query: str, table: str) -> bool:
    """True if a SELECT with GROUP BY, DISTINCT or an aggregate has the table anywhere below its FROM."""
    ((text,),) = duckdb.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    tree = json.loads(text)
    if tree["error"]:
        raise ValueError(f"{tree['error_message']} in: {query}")
    names = {table}
    for node in _nodes(tree):
        for common in node.get("cte_map", {}).get("map", []):
            if _reads(common["value"], names):
                names.add(common["key"].lower())
    selects = (node for node in _nodes(tree) if node.get("type") == "SELECT_NODE")
    return any(_groups(select) and _reads(select["from_table"], names) for select in selects)
