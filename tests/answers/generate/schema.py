"""The tables, which share column names so that names collide and USING has keys."""

from dataclasses import dataclass

from answers.tree import Type

_TYPES = {
    "BOOLEAN": Type.BOOLEAN,
    "SMALLINT": Type.INTEGER,
    "INT": Type.INTEGER,
    "BIGINT": Type.INTEGER,
    "DECIMAL(8,3)": Type.DECIMAL,
    "DOUBLE": Type.DOUBLE,
    "STRING": Type.STRING,
    "DATE": Type.DATE,
    "TIMESTAMP": Type.TIMESTAMP,
}


@dataclass(frozen=True)
class Field:
    name: str
    type: Type
    # Only a stored column has one.
    declared_type: str = ""


@dataclass(frozen=True)
class Table:
    name: str
    fields: tuple[Field, ...]
    # A column that is unique and never NULL.
    key: str = ""
    # How often queries read it.
    weight: float = 1
    most_rows: int = 0

    @property
    def definition(self) -> str:
        return (
            f"CREATE TABLE {self.name} ({', '.join(f'{it.name} {it.declared_type}' for it in self.fields)})"
        )


def _fields(definitions: str) -> tuple[Field, ...]:
    pairs = (it.split() for it in definitions.split(", "))
    return tuple(Field(name, _TYPES[declared], declared) for name, declared in pairs)


SALES = Table(
    "sales",
    _fields("id INT, shop INT, qty INT, price DECIMAL(8,3), note STRING, dt DATE, ts TIMESTAMP, rate DOUBLE"),
    key="id",
    weight=9,
    most_rows=9,
)
SHOPS = Table(
    "shops", _fields("shop INT, area STRING, tier SMALLINT, busy BOOLEAN"), key="shop", weight=3, most_rows=5
)
VISITS = Table(
    "visits",
    (
        *_fields("id INT, shop BIGINT, dt DATE, ts TIMESTAMP, rate DOUBLE"),
        Field("code", Type.LARGE, "BIGINT"),
    ),
    key="id",
    weight=3,
    most_rows=6,
)
BANS = Table("bans", _fields("shop INT, tier INT, price DECIMAL(8,3), note STRING"), weight=3.5, most_rows=6)
DRAFTS = Table("drafts", _fields("id INT, qty INT, area STRING"), key="id", weight=0.7)

TABLES = (SALES, SHOPS, VISITS, BANS, DRAFTS)
# No cube reads these, so their rows can be deleted and put back without a build.
PLAIN_TABLES = (VISITS, BANS)
