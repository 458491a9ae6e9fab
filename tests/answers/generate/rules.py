"""Operators and functions, with DuckDB's way to say the same where its dialect differs."""

from dataclasses import dataclass

from answers.tree import Form, Node, Type

BOOLEAN, INTEGER, LARGE, DECIMAL = Type.BOOLEAN, Type.INTEGER, Type.LARGE, Type.DECIMAL
DOUBLE, RATIO, STRING = Type.DOUBLE, Type.RATIO, Type.STRING
DATE, TIMESTAMP, SPAN = Type.DATE, Type.TIMESTAMP, Type.SPAN


@dataclass(frozen=True)
class Rule:
    template: str
    arguments: tuple[Type, ...]
    duckdb_template: str = ""
    weight: float = 1
    is_operator: bool = False

    def apply(self, result: Type, arguments: list[Node]) -> Form:
        return Form(self.template, tuple(arguments), result, self.duckdb_template, self.is_operator)


def _call(template: str, *arguments: Type, duckdb: str = "", weight: float = 1) -> Rule:
    return Rule(template, arguments, duckdb, weight)


def _operator(template: str, *arguments: Type, duckdb: str = "", weight: float = 1) -> Rule:
    return Rule(template, arguments, duckdb, weight, is_operator=True)


def rounded(quotient: str, scale: int) -> str:
    """DuckDB divides decimals as floats. The factor sends a tie away from zero, where ours goes."""
    return f"CAST({quotient} * 1.00000000000001e0 AS DECIMAL(18,{scale}))"


def _beside_text(operator: str, text: str, moment: str) -> Rule:
    return _operator(
        f"{{0}} {operator} '{text}'", TIMESTAMP, duckdb=f"{{0}} {operator} TIMESTAMP '{moment}'", weight=0.1
    )


def _shifted_date(shift: str) -> Rule:
    return _operator(f"{{0}} {shift}", DATE, duckdb=f"CAST({{0}} {shift} AS DATE)")


RULES: dict[Type, list[Rule]] = {
    BOOLEAN: [
        _operator("{0} AND {1}", BOOLEAN, BOOLEAN, weight=3),
        _operator("{0} OR {1}", BOOLEAN, BOOLEAN, weight=6),
        _operator("NOT {0}", BOOLEAN, weight=3),
        _operator("{0} XOR {1}", BOOLEAN, BOOLEAN, duckdb="{0} <> {1}", weight=0.2),
        *(
            _operator(f"{{0}} IS {it}", BOOLEAN, weight=0.3)
            for it in ("TRUE", "NOT TRUE", "FALSE", "NOT FALSE")
        ),
        _operator("{0} IS NULL", BOOLEAN, weight=0.6),
        *(_operator(f"{{0}} {it}", STRING, weight=0.2) for it in ("LIKE 'a%'", "LIKE '%'", "NOT LIKE '_'")),
        _operator("{0} > {1}", SPAN, SPAN, weight=0.5),
        _operator("{0} <= {1}", SPAN, SPAN, weight=0.3),
        _operator("{0} = {1}", SPAN, SPAN, weight=0.2),
        _operator(
            "now() - {0} > INTERVAL '7' DAY",
            TIMESTAMP,
            duckdb="CAST(now() AS TIMESTAMP) - {0} > INTERVAL '7' DAY",
            weight=0.1,
        ),
        _beside_text("<", "9999-12-31", "9999-12-31 00:00:00"),
        _beside_text(">=", "2024-1-31 01:15", "2024-01-31 01:15:00"),
        _beside_text("=", "2024-01-31", "2024-01-31 00:00:00"),
        _operator("{0} <= '2024-01-31'", DATE, weight=0.2),
    ],
    INTEGER: [
        _operator("{0} + {1}", INTEGER, INTEGER, weight=4),
        _operator("{0} - {1}", INTEGER, INTEGER, weight=3),
        _operator("{0} * {1}", INTEGER, INTEGER, duckdb="CAST({0} AS BIGINT) * {1}", weight=1.5),
        _operator("- {0}", INTEGER),
        _operator("{0} % 2", INTEGER, weight=1.5),
        _operator("{0} DIV 2", INTEGER, duckdb="{0} // 2", weight=0.5),
        _call("abs({0})", INTEGER),
        _call("CAST({0} AS BIGINT)", INTEGER),
        _call("CAST({0} AS INT)", BOOLEAN, weight=0.5),
        # We cut off the fraction, and DuckDB rounds.
        _call("CAST({0} AS INT)", DECIMAL, duckdb="CAST(trunc({0}) AS INT)", weight=2),
        _call("TRY_CAST({0} AS INT)", DOUBLE, duckdb="TRY_CAST(trunc({0}) AS INT)"),
        _call("TRY_CAST({0} AS INT)", RATIO, duckdb="TRY_CAST(trunc({0}) AS INT)", weight=0.3),
        _call("TRY_CAST({0} AS INT)", STRING),
        _call("TRY_CAST({0} AS INT)", LARGE),
        _call("length({0})", STRING),
        _call("month({0})", DATE, weight=0.5),
        # For a constant NULL, DuckDB's EXTRACT gives a DOUBLE.
        _call("EXTRACT(DAY FROM {0})", DATE, duckdb="CAST(EXTRACT(DAY FROM {0}) AS BIGINT)", weight=0.5),
        _call("hour({0})", TIMESTAMP, weight=0.5),
        _call("datediff({0}, {1})", DATE, DATE, duckdb="date_diff('day', {1}, {0})", weight=0.5),
        *(
            _call(it, SPAN, duckdb=f"CAST({it} AS BIGINT)", weight=0.3)
            for it in (f"EXTRACT({unit} FROM {{0}})" for unit in ("DAY", "HOUR", "MINUTE"))
        ),
    ],
    LARGE: [
        _call("CAST({0} AS BIGINT)", INTEGER),
        _operator("{0} - 1", LARGE),
        _call("CAST({0} AS BIGINT)", SPAN, duckdb="CAST(trunc(epoch({0})) AS BIGINT)", weight=0.5),
        _call("TRY_CAST({0} AS TINYINT)", INTEGER),
        _call("CAST({0} AS BIGINT)", TIMESTAMP, duckdb="CAST(floor(epoch({0})) AS BIGINT)", weight=0.3),
    ],
    DECIMAL: [
        _operator("{0} + {1}", DECIMAL, DECIMAL),
        _operator("{0} - {1}", DECIMAL, INTEGER),
        _operator("{0} * {1}", DECIMAL, INTEGER),
        _operator("{0} * 0.5", DECIMAL),
        _operator("- {0}", DECIMAL, weight=0.5),
        _call("round({0}, 2)", DECIMAL),
        _call("CAST({0} AS DECIMAL(12,2))", DECIMAL, weight=2),
        _call("CAST({0} AS DECIMAL(12,0))", DECIMAL),
        _call("CAST({0} AS DECIMAL(12,1))", INTEGER),
        _call("TRY_CAST({0} AS DECIMAL(3,2))", DECIMAL),
        _call("TRY_CAST({0} AS DECIMAL(8,1))", DOUBLE, weight=0.5),
        # The scale of a quotient depends on the types, so they are spelled out.
        *(
            _operator(
                f"CAST({{0}} AS DECIMAL(12,3)) / {it}",
                DECIMAL,
                duckdb=rounded(f"CAST({{0}} AS DECIMAL(12,3)) / {it}", 6),
                weight=0.5,
            )
            for it in ("0.3", "1.6")
        ),
    ],
    DOUBLE: [
        _operator("{0} + {1}", DOUBLE, DOUBLE),
        _operator("{0} - {1}", DOUBLE, DOUBLE, weight=2),
        _operator("{0} * {1}", DOUBLE, INTEGER, weight=2),
        _operator("- {0}", DOUBLE),
        _operator("{0} / 2", INTEGER),
        _call("abs({0})", DOUBLE),
        _call("CAST({0} AS DOUBLE)", INTEGER),
    ],
    RATIO: [
        _operator("{0} / NULLIF({1}, 0)", INTEGER, INTEGER, weight=2),
        _operator("{0} / 3", DOUBLE),
        _operator("{0} + {1}", DOUBLE, DECIMAL),
        _call("CAST({0} AS DOUBLE)", DECIMAL),
        _call("CAST({0} AS DOUBLE)", LARGE, weight=0.5),
    ],
    STRING: [
        _operator("{0} || {1}", STRING, STRING),
        _call("concat({0}, {1})", STRING, STRING, duckdb="({0} || {1})"),
        _call("upper({0})", STRING),
        _call("lower({0})", STRING),
        _call("substring({0}, 1, 1)", STRING),
        _call("CAST({0} AS STRING)", INTEGER, weight=2),
        _call("CAST({0} AS STRING)", DATE, weight=0.5),
        _call("CAST({0} AS STRING)", BOOLEAN, weight=0.3),
    ],
    DATE: [
        _call("CAST({0} AS DATE)", TIMESTAMP, weight=4),
        _shifted_date("+ INTERVAL '1' DAY"),
        _shifted_date("- INTERVAL '2' DAY"),
        _shifted_date("+ INTERVAL '1' MONTH"),
        _call("date_add({0}, 2)", DATE, duckdb="({0} + 2)"),
        _call("last_day({0})", DATE),
        _call("trunc({0}, 'MM')", DATE, duckdb="CAST(date_trunc('month', {0}) AS DATE)"),
    ],
    TIMESTAMP: [
        _call("CAST({0} AS TIMESTAMP)", DATE, weight=2),
        _operator("{0} + {1}", TIMESTAMP, SPAN, weight=2),
        _operator("{0} - {1}", TIMESTAMP, SPAN),
        _operator("{0} + INTERVAL '1' MONTH", TIMESTAMP),
        *(_call(f"date_trunc('{it}', {{0}})", TIMESTAMP) for it in ("month", "day", "hour")),
    ],
    SPAN: [_operator("{0} - {1}", TIMESTAMP, TIMESTAMP)],
}
