"""A statement as a tree, which is written in either dialect and is made smaller part by part."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache


class Dialect(Enum):
    CUBEGATE = auto()
    DUCKDB = auto()


class Type(Enum):
    """The generator's types. They also say what can be done with a value without making answers differ."""

    BOOLEAN = auto()
    # An integer of any width, small enough for arithmetic.
    INTEGER = auto()
    # An integer that arithmetic could overflow.
    LARGE = auto()
    DECIMAL = auto()
    # A float of so few bits that its sums are exact in any order.
    DOUBLE = auto()
    # Any other float. It is never summed.
    RATIO = auto()
    STRING = auto()
    DATE = auto()
    TIMESTAMP = auto()
    # A difference of timestamps. It is never a column, since the two databases print it differently.
    SPAN = auto()


class Part(Enum):
    SOURCE = auto()


# A node can stand in for another of its kind. That of a query is its columns' types.
Kind = Type | Part | tuple[Type, ...] | None


@cache
def _pieces(template: str) -> list[tuple[str, int, bool]]:
    """Each text with the child that follows it, and whether commas or parentheses set that child apart."""
    texts = re.split(r"\{(\d+)\}", template)
    pieces = []
    for before, child, after in zip(texts[::2], texts[1::2], texts[2::2], strict=False):
        is_apart = before.endswith(("(", ", ")) and after.startswith((")", ","))
        pieces.append((before, int(child), is_apart))
    return [*pieces, (texts[-1], -1, False)]


@dataclass(frozen=True)
class Form:
    """Text in which `{0}` stands for the first child. What a right answer depends on is part of the text."""

    template: str
    children: tuple["Node", ...] = ()
    kind: Kind = None
    duckdb_template: str = ""
    is_operator: bool = False
    # How many columns it gives in a select list.
    width: int = 1

    def sql(self, dialect: Dialect) -> str:
        template = self.duckdb_template if dialect is Dialect.DUCKDB else ""
        parts = []
        for text, at, is_apart in _pieces(template or self.template):
            parts.append(text)
            if at >= 0:
                child = self.children[at]
                parts.append(child.sql(dialect) if is_apart else _operand(child, dialect))
        return "".join(parts)


@dataclass(frozen=True)
class Items:
    """A list that may lose all but `least` of its children. Its prefix goes with the last of them."""

    children: tuple["Node", ...]
    prefix: str = ""
    separator: str = ", "
    least: int = 1
    kind: Kind = None

    def sql(self, dialect: Dialect) -> str:
        if len(self.children) > 1 and self.separator == " AND ":
            return self.prefix + " AND ".join(_operand(it, dialect) for it in self.children)
        texts = [it.sql(dialect) for it in self.children]
        return self.prefix + self.separator.join(texts) if texts else ""


@dataclass(frozen=True)
class Key:
    """An expression to sort or group by."""

    children: tuple["Node"]
    direction: str = ""
    kind: Kind = None

    def sql(self, dialect: Dialect) -> str:
        text = self.children[0].sql(dialect)
        # A number by itself would be the position of a column.
        return text + (" + 0" if text.lstrip("-").isdigit() else "") + self.direction


@dataclass(frozen=True)
class Sorted:
    """A query, its keys and its limit. All its columns follow the keys, so the order is always total."""

    children: tuple["Node", "Node", "Node"]
    kind: Kind

    def sql(self, dialect: Dialect) -> str:
        query, keys, limit = (it.sql(dialect) for it in self.children)
        positions = map(str, range(1, _width(self) + 1))
        return f"{query} ORDER BY {', '.join(filter(None, [keys, *positions]))}{limit}"


Node = Form | Items | Key | Sorted


def _operand(node: Node, dialect: Dialect) -> str:
    text = node.sql(dialect)
    return f"({text})" if isinstance(node, Form) and node.is_operator else text


def _width(query: Node) -> int:
    """The first child of a query is its select list, or another query with the same columns."""
    while not isinstance(query, Items):
        query = query.children[0]
    return sum(it.width if isinstance(it, Form) else 1 for it in query.children)


def clause(prefix: str, *children: Node, separator: str = ", ") -> Items:
    """A list that may go altogether."""
    return Items(children, prefix, separator, least=0)
