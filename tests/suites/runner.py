"""Runs one file."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from suites import statements
from suites.client import Client
from suites.records import Flavour, Record, read_records
from suites.referee import Referee
from suites.report import FileReport
from suites.results import as_results
from suites.tables import Tables
from suites.verdicts import Kind, Verdict, judge


@dataclass
class Job:
    path: Path
    name: str
    flavour: Flavour
    engine: str
    timeout: float
    # This many of the file's queries are drawn. Without it, all are run.
    sample: int | None
    seed: int


def _records(job: Job) -> list[Record]:
    records = list(read_records(job.path.read_text(errors="replace"), job.flavour, job.engine))
    if job.sample is None:
        return records
    queries = [index for index, it in enumerate(records) if it.expects == "rows" and not it.why_left_out]
    drawn = set(random.Random(f"{job.seed} {job.name}").sample(queries, min(job.sample, len(queries))))
    return [
        it
        for index, it in enumerate(records)
        # DuckDB's flavour has writes as queries too, whose result is a count.
        if index in drawn or not (it.why_left_out or statements.is_query(it.sql))
    ]


def _single_statements(records: list[Record]) -> Iterator[Record]:
    """What a record with several statements expects is about the last."""
    for record in records:
        *earlier, last = statements.split(record.sql, ";") or [""]
        for sql in earlier:
            yield Record(record.line, sql, "ok", why_left_out=record.why_left_out)
        yield replace(record, sql=last)


def _why_left_out(record: Record) -> str:
    if record.why_left_out:
        return record.why_left_out
    if statements.is_about_engine(record.sql):
        return "it is about the other engine's plans or settings"
    if record.expects in ("error", "maybe") and not statements.is_query(record.sql):
        return "it is a change that should fail, perhaps by a constraint that was removed"
    if record.expects == "rows" and any("<REGEX>:" in it or "<FILE>:" in it for it in record.results or []):
        return "its result is a pattern or in another file"
    return ""


def run_file(job: Job, client: Client) -> FileReport:
    report = FileReport(job.name)
    labelled: dict[str, list[str]] = {}
    client.start_afresh()
    with contextlib.closing(Referee(job.timeout)) as referee:
        tables = Tables(client, referee, report)
        for record in _single_statements(_records(job)):
            is_query = statements.is_query(record.sql)
            reason = _why_left_out(record) or (tables.why_unusable(record.sql) if is_query else "")
            if reason:
                # Set-up is not counted, and a sample counts only what it drew.
                if is_query or (record.expects != "ok" and job.sample is None):
                    report.note(record, Verdict(Kind.LEFT_OUT, reason))
            elif not is_query:
                tables.change(record)
            else:
                answer = client.attempt(record.sql)
                if record.label and record.results is None:
                    record.results = labelled.get(record.label)
                if record.label and record.label not in labelled and not answer.error_number:
                    labelled[record.label] = record.results or as_results(answer.rows, record, job.flavour)
                report.note(record, judge(answer, record, job.flavour, referee), answer)
    return report
