"""Sorts, limits and offsets within each other, against lists that are sorted and cut in Python."""

from collections.abc import Callable
from pathlib import Path
from random import Random

from harness.server import Gateway
from routing.session import Session

ROWS = [(n, n * 7 % 4) for n in range(12)]
ORDERS: dict[str, Callable[[tuple[int, int]], tuple[int, ...]]] = {
    "n": lambda row: (row[0],),
    "n DESC": lambda row: (-row[0],),
    "k, n": lambda row: (row[1], row[0]),
    "k DESC, n": lambda row: (-row[1], row[0]),
}


def draw(dice: Random) -> tuple[str, list[tuple[int, int]]]:
    sql, rows, order = "SELECT n, k FROM t", ROWS, dice.choice(list(ORDERS))
    for depth in range(dice.randint(2, 4)):
        if depth:
            sql = f"SELECT n, k FROM ({sql}) s"
            if dice.random() < 0.2:
                sql, rows = f"{sql} WHERE k <> 1", [it for it in rows if it[1] != 1]
        if not depth or dice.random() < 0.6:
            order = dice.choice([order, order, *ORDERS])
            sql, rows = f"{sql} ORDER BY {order}", sorted(rows, key=ORDERS[order])
        limit, offset = dice.choice([None, 2, 5, 9]), dice.choice([0, 0, 1, 3])
        sql += (f" LIMIT {limit}" if limit else "") + (f" OFFSET {offset}" if offset else "")
        rows = rows[offset:][:limit]
    return sql, rows


def test_nested_limits_keep_their_rows(tmp_path: Path) -> None:
    dice = Random(1)
    with Gateway(tmp_path, "engine.threads=2") as gateway, Session(gateway, "off") as session:
        session.run("CREATE TABLE t (n INT, k INT)")
        for part in (ROWS[::2], ROWS[1::2]):
            session.run(f"INSERT INTO t VALUES {', '.join(map(str, part))}")
        drawn = [draw(dice) for _ in range(600)]
        assert [(sql, got, rows) for sql, rows in drawn if (got := session.run(sql)) != rows] == []
