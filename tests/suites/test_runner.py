"""The runner must notice a wrong answer, or its counts prove nothing."""

import hashlib
import re
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pytest

from harness.server import Gateway
from suites import statements
from suites.client import Answer
from suites.records import Flavour, Record, read_records
from suites.referee import Referee
from suites.results import Row, matches
from suites.verdicts import Kind, judge

SET_UP = """
hash-threshold 8

statement ok
CREATE TABLE t(a INTEGER PRIMARY KEY, b INTEGER NOT NULL, c VARCHAR(9))

statement ok
INSERT INTO t(a, b, c) VALUES(1, 7, 'x, y')

statement ok
INSERT INTO t(c, b, a) VALUES('', 0, 2)

statement ok
INSERT INTO t(b, a, c) VALUES(7, 10, NULL)

statement ok
CREATE INDEX i ON t(b)
"""


def _hash(*values: object) -> str:
    digest = hashlib.md5("".join(f"{it}\n" for it in values).encode()).hexdigest()
    return f"{len(values)} values hashing to {digest}"


def _query(heading: str, sql: str, *results: object) -> str:
    return f"\nquery {heading}\n{sql}\n----\n" + "".join(f"{it}\n" for it in results)


@dataclass
class Run:
    status: int
    counts: dict[str, int]
    report: str


def _run(folder: Path, text: str, *options: str) -> Run:
    (folder / "a.test").write_text(SET_UP + text)
    report = folder / "report.sql"
    command = [sys.executable, "-m", "suites", str(folder), "--report", str(report), *options]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    totals = (line.split(maxsplit=1) for line in done.stdout.splitlines()[-len(Kind) :])
    return Run(done.returncode, {kind: int(it) for it, kind in totals if int(it)}, report.read_text())


def test_right_rows_pass_in_each_format(tmp_path: Path) -> None:
    run = _run(
        tmp_path,
        _query("IT rowsort", "SELECT a, c FROM t", 1, "x, y", 10, "NULL", 2, "(empty)")
        + _query("II valuesort", "SELECT a, b FROM t", _hash(0, 1, 10, 2, 7, 7))
        + _query("RI nosort", "SELECT b / 2, b / 2 FROM t WHERE a = 1", "3.500", 3)
        + _query("I nosort", "SELECT a FROM t WHERE b = 5")
        + "\nquery I rowsort same\nSELECT b FROM t\n\nquery I rowsort same\nSELECT b + 0 FROM t\n"
        + "\nstatement error\nSELECT nothing FROM t\n"
        + "\nonlyif mysql # a remark\nquery I\nSELECT 1\n----\n2\n"
        + "\nskipif mysql\nquery I\nSELECT 1\n----\n1\n"
        + "\nonlyif sqlite\nhalt\n\nhalt\n"
        + _query("I", "SELECT 1", 2),
    )
    assert (run.status, run.counts) == (0, {"right": 7, "left out": 3})


def test_failures_are_noticed_and_can_be_run_again(tmp_path: Path) -> None:
    run = _run(
        tmp_path,
        _query("I rowsort", "SELECT b FROM t", 0, 7, 8)
        + _query("I rowsort", "SELECT a FROM t", _hash(1, 2, 10))
        + _query("I nosort", "SELECT a FROM t ORDER BY a", 10, 2, 1)
        + _query("I nosort", "SELECT b / 2 * 2 FROM t WHERE a = 1", 5)
        + "\nquery I rowsort same\nSELECT a FROM t\n\nquery I rowsort same\nSELECT b FROM t\n",
    )
    assert (run.status, run.counts) == (1, {"wrong": 5, "left out": 1})
    assert "SELECT b FROM t;\n-- Expected (rowsort), 3 rows:\n--   0\n--   7\n--   8\n-- Actual" in run.report
    assert run.report.count("INSERT INTO") == 1
    with Gateway(tmp_path / "home") as gateway:
        answers = gateway.run(*statements.split(run.report, ";"))
    assert sorted(answers[-1].rows) == [(0,), (7,), (7,)]


def test_refusals_are_grouped_and_spoil_only_what_depends_on_them(tmp_path: Path) -> None:
    run = _run(
        tmp_path,
        _query("I", "SELECT txid_current()", 1)
        + _query("I", "SELECT no_such_1 FROM t", 1)
        + _query("I", "SELECT no_such_2 FROM t", 1)
        + "\nstatement error\nSELECT 1\n"
        + "\nstatement ok\nCREATE VIEW v AS SELECT a FROM t\n"
        + "\nstatement ok\nINSERT INTO t VALUES (no_such_function(), 1, 'z')\n"
        + _query("I", "SELECT count(*) FROM v", 4)
        + "\nstatement ok\nCREATE OR REPLACE TEMP TABLE t(a INT)\n"
        + _query("I", "SELECT count(*) FROM t", 0),
    )
    refusals = {"refused": 1, "refused, as by DuckDB": 2, "set-up refused": 1}
    assert run.counts == {"right": 1, "accepted": 1, "left out": 1, **refusals}
    assert re.search(r"Refused, as by DuckDB\n-- +2 ", run.report)


def test_dialect_is_counted_apart(tmp_path: Path) -> None:
    run = _run(
        tmp_path,
        _query("I", "SELECT b / 2 * 2 FROM t WHERE a = 1", 6)
        + _query("I", "SELECT a / b FROM t WHERE a = 2", "NULL")
        + _query("T", "SELECT c FROM t ORDER BY c", "(empty)", "x, y", "NULL"),
    )
    assert (run.status, run.counts) == (0, {"dialect": 3})


def test_duckdb_flavour(tmp_path: Path) -> None:
    run = _run(
        tmp_path,
        "\nrequire 64bit\n\nstatement ok\nPRAGMA enable_verification\n"
        + "\nloop i 1 3\n\nforeach kind INT DOUBLE\n"
        + _query("II", "SELECT CAST(a AS {kind}), b < 9 FROM t WHERE a = ${i};", "{i}\ttrue")
        + "\nendloop\nendloop\n\nmode skip\n"
        + _query("I", "SELECT 1", 2)
        + "\nmode unskip\n"
        + _query("I", "DELETE FROM t WHERE a = 2", 1)
        + _query("I", "SELECT sum(b) / 4 FROM t", 3.5)
        + _query("I", "SELECT sum(b) / 4 FROM t", 3),
        "--flavour=duckdb",
    )
    assert run.counts == {"right": 5, "dialect": 1, "left out": 1}


def test_a_sample_depends_on_its_seed_and_not_on_the_workers(tmp_path: Path) -> None:
    text = "".join(_query("I", f"SELECT {it} FROM t WHERE a = 1", -1) for it in range(30))
    (tmp_path / "b.test").write_text(SET_UP + text)
    first, again, other = (
        _run(tmp_path, text, "--sample=9", *it) for it in (["--seed=1"], ["--seed=1", "--workers=2"], [])
    )
    assert first.counts == {"wrong": 9}
    assert first.report == again.report != other.report


def test_the_run_goes_on_after_a_timeout(tmp_path: Path) -> None:
    endless = "SELECT sum(value % 2) FROM range(1000000000000)"
    run = _run(tmp_path, _query("I", endless, 0) + _query("I", "SELECT count(*) FROM t", 3), "--timeout=2")
    assert run.counts == {"timed out": 1, "right": 1}


@pytest.mark.parametrize(
    ("sql", "results", "answer", "kind"),
    [
        ("SELECT 7 / 2 * 2", ["6"], Answer([(7.0,)]), Kind.DIALECT),
        ("SELECT 7 / 2 * 2", ["6"], Answer([(8.0,)]), Kind.WRONG),
        ("SELECT CAST(1.7 AS INT)", ["2"], Answer([(1,)]), Kind.DIALECT),
        ("SELECT CAST(1.7 AS INT)", ["2"], Answer([(0,)]), Kind.WRONG),
        ("SELECT 1 / 0", ["NULL"], Answer([], 1365, "zero"), Kind.DIALECT),
        ("SELECT 1 / 1", ["1"], Answer([], 1365, "zero"), Kind.REFUSED),
        ("SELECT max(n * n) FROM t", ["10000000000"], Answer([], 1690, "overflow"), Kind.DIALECT),
        ("SELECT max(n * 100000) FROM t", ["10000000000"], Answer([], 1690, "overflow"), Kind.REFUSED),
        ("SELECT 1", ["1"], Answer([], 1815, "a bug"), Kind.INTERNAL),
        ("SELECT n FROM t ORDER BY k", ["1", "2", "100000"], Answer([(2,), (1,), (100000,)]), Kind.RIGHT),
        ("SELECT n FROM t ORDER BY k", ["2", "1", "100000"], Answer([(1,), (2,), (100000,)]), Kind.RIGHT),
        ("SELECT n FROM t ORDER BY k", ["1", "2", "100000"], Answer([(1,), (100000,), (2,)]), Kind.WRONG),
        ("SELECT n FROM t ORDER BY k", ["1", "2", "100000"], Answer([(1,), (1,), (100000,)]), Kind.WRONG),
        (
            "SELECT n FROM t ORDER BY k LIMIT 2 OFFSET 1",
            ["2", "100000"],
            Answer([(1,), (100000,)]),
            Kind.RIGHT,
        ),
        ("SELECT n FROM t ORDER BY k LIMIT 2 OFFSET 1", ["2", "100000"], Answer([(1,), (2,)]), Kind.WRONG),
    ],
)
def test_only_evidence_excuses_a_mismatch(sql: str, results: list[str], answer: Answer, kind: Kind) -> None:
    referee = Referee(timeout=10)
    referee.follow("CREATE TABLE t AS FROM (VALUES (0, 1), (0, 2), (1, 100000)) v(k, n)")
    assert judge(answer, Record(1, sql, "rows", "I", results=results), Flavour.SQLITE, referee).kind is kind


@pytest.mark.parametrize(
    ("row", "line", "same"),
    [
        ((1 / 3, Decimal("2.50")), "0.333333\t2.5", True),
        (("2020-01-01 10:00:00.500000", '[{"a":null}]'), "2020-01-01 10:00:00.5\t[{'a': NULL}]", True),
        ((2**53, 1), f"{2**53 + 1}\t1", False),
        ((0.34, 1), "0.3\t1", False),
        ((None, 1), "0\t1", False),
        (("01", 1), "1\t1", False),
        (("[1,2]", 1), "[12]\t1", False),
        ((1, 1, 1), "1\t1", False),
    ],
)
def test_duckdb_flavour_compares_by_value(row: Row, line: str, same: bool) -> None:
    (query,) = read_records(_query("II", "SELECT", line), Flavour.DUCKDB, "cubegate")
    assert matches([row], query, Flavour.DUCKDB) == same


def test_only_constraints_are_removed() -> None:
    table = "CREATE TEMP TABLE t(a DECIMAL(4, 1) NOT NULL UNIQUE, b INT DEFAULT 1, PRIMARY KEY (a, b))"
    assert statements.adapted(table) == ["CREATE TABLE t (a DECIMAL(4, 1), b INT DEFAULT 1)"]
    copy = "CREATE TABLE t (a) AS (SELECT 1 WHERE 2 IS NOT NULL)"
    assert statements.adapted(copy) == [copy]
