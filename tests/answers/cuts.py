"""Smaller versions of a tree. Many are not valid, which the databases are left to find out."""

from collections.abc import Iterator
from dataclasses import replace

from answers.generate.values import simplest
from answers.tree import Dialect, Items, Node, Type


def _descendants(node: Node) -> Iterator[Node]:
    for child in node.children:
        yield child
        yield from _descendants(child)


def _with_children(node: Node, children: tuple[Node, ...]) -> Node:
    return replace(node, children=children)  # type: ignore[arg-type]


def _stand_ins(node: Node) -> Iterator[Node]:
    if isinstance(node, Items) and len(node.children) > node.least:
        for at in range(len(node.children)):
            yield _with_children(node, node.children[:at] + node.children[at + 1 :])
    if node.kind is not None:
        yield from (it for it in _descendants(node) if it.kind == node.kind)
    if isinstance(node.kind, Type):
        yield from simplest(node.kind)


def _in_one_place(node: Node) -> Iterator[Node]:
    yield from _stand_ins(node)
    for at, child in enumerate(node.children):
        for smaller in _in_one_place(child):
            yield _with_children(node, (*node.children[:at], smaller, *node.children[at + 1 :]))


def _everywhere(node: Node, old: Node, new: Node) -> Node:
    if node is old:
        return new
    return _with_children(node, tuple(_everywhere(it, old, new) for it in node.children))


def cuts(tree: Node) -> list[Node]:
    """The shortest come first."""
    found = list(_in_one_place(tree))
    seen = set()
    for node in _descendants(tree):
        if isinstance(node.kind, tuple):
            found.append(node)
        # What is grouped by must change in all places at once.
        if id(node) in seen:
            found += (_everywhere(tree, node, it) for it in _stand_ins(node))
        seen.add(id(node))
    length = len(tree.sql(Dialect.CUBEGATE))
    by_text = {it.sql(Dialect.CUBEGATE): it for it in found}
    return [by_text[it] for it in sorted(by_text, key=len) if len(it) < length]
