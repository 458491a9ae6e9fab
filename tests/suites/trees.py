"""Changes DuckDB's syntax tree of a query, so that DuckDB can tell what Cubegate's dialect makes of it."""

from typing import Any

Node = dict[str, Any]

# Going by way of a DOUBLE lets the cast bind for every type.
MACRO = """
CREATE MACRO truncated(x) AS CASE WHEN regexp_matches(typeof(x), '^(FLOAT|DOUBLE|DECIMAL)')
THEN CAST(trunc(CAST(x AS DOUBLE)) AS HUGEINT) ELSE CAST(x AS HUGEINT) END
"""
_INTEGERS = {"TINYINT", "SMALLINT", "INT", "INTEGER", "BIGINT"}


def _call(name: str, argument: Node) -> Node:
    return {
        "class": "FUNCTION",
        "type": "FUNCTION",
        "function_name": name,
        "qualified_name": {"path": [name]},
        "order_bys": {"type": "ORDER_MODIFIER", "orders": []},
        "arguments": [{"name": "", "expression": argument}],
    }


def _cast(child: Node, name: str) -> Node:
    kind = {"class": "TYPE", "type": "TYPE", "type_name": name, "qualified_name": {"path": [name]}}
    return {"class": "CAST", "type": "OPERATOR_CAST", "child": child, "type_expr": kind}


def _integer(node: Node | None) -> int | None:
    literal = (node or {}).get("literal", {})
    return int(literal["text"]) if literal.get("kind") == "INTEGER" else None


def _widened(argument: Node) -> Node:
    value = _integer(argument["expression"])
    if value is None or abs(value) >= 2**63:
        return argument
    return argument | {"expression": _cast(argument["expression"], "BIGINT")}


def with_our_numbers(tree: Any, truncating: bool) -> Any:
    """Makes literals in products BIGINTs, and casts to integers truncate if that is asked for."""
    if isinstance(tree, list):
        return [with_our_numbers(it, truncating) for it in tree]
    if not isinstance(tree, dict):
        return tree
    node = {key: with_our_numbers(value, truncating) for key, value in tree.items()}
    # A sum stays as it is, because DuckDB cannot add a BIGINT to a date.
    if node.get("class") == "FUNCTION" and node["function_name"] == "*":
        node["arguments"] = [_widened(it) for it in node["arguments"]]
    is_cast = node.get("class") == "CAST" and not node.get("try_cast")
    if truncating and is_cast and node["type_expr"]["type_name"].upper() in _INTEGERS:
        node["child"] = _call("truncated", node["child"])
    return node


def _is_signed_integer(node: Node) -> bool:
    if node.get("function_name") in ("+", "-") and len(node["arguments"]) == 1:
        return _is_signed_integer(node["arguments"][0]["expression"])
    return _integer(node) is not None


def with_own_types(tree: Any) -> Any:
    """In SQLite a value keeps its own type, so a COALESCE that begins with an integer is that integer."""
    if isinstance(tree, list):
        return [with_own_types(it) for it in tree]
    if not isinstance(tree, dict):
        return tree
    node = {key: with_own_types(value) for key, value in tree.items()}
    if node.get("type") == "OPERATOR_COALESCE" and _is_signed_integer(node["children"][0]):
        # The other arguments stay, since an aggregate among them groups the rows.
        node["children"][1:] = [_cast(it, "BIGINT") for it in node["children"][1:]]
    return node


def _modifier(tree: Node, kind: str) -> Node:
    return next((it for it in tree["statements"][0]["node"]["modifiers"] if it["type"] == kind), {})


def offset_of(tree: Node) -> int:
    return _integer(_modifier(tree, "LIMIT_MODIFIER").get("offset")) or 0


def with_ties_broken(tree: Node, width: int, descending: bool) -> Node:
    """Removes LIMIT and OFFSET, and orders by every column after the query's own keys."""
    direction, nulls = ("DESCENDING", "NULLS_LAST") if descending else ("ASCENDING", "NULLS_FIRST")
    orders = list(_modifier(tree, "ORDER_MODIFIER").get("orders", []))
    for position in range(1, width + 1):
        literal = {"kind": "INTEGER", "text": str(position)}
        key = {"class": "CONSTANT", "type": "VALUE_CONSTANT", "literal": literal}
        orders.append({"type": direction, "null_order": nulls, "expression": key})
    statement = tree["statements"][0]
    distinct = _modifier(tree, "DISTINCT_MODIFIER")
    modifiers = [*([distinct] if distinct else []), {"type": "ORDER_MODIFIER", "orders": orders}]
    return tree | {"statements": [statement | {"node": statement["node"] | {"modifiers": modifiers}}]}
