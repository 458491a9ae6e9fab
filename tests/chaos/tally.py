"""What has happened: counts, findings, and a journal to lay beside the logs."""

import traceback
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock, Thread

from chaos.ledger import Ledger

# A heading, and a line under it.
Key = tuple[str, str]


class Tally:
    def __init__(self, journal: Path) -> None:
        self.counts, self.findings = Counter[Key](), list[str]()
        # The tags of the queries that have been judged.
        self.answered: set[int] = set()
        # Each transaction for which COMMIT was sent, with its write to each table.
        self.commits: list[dict[Ledger, int]] = []
        self._journal, self._lock = journal, Lock()

    def note(self, text: str) -> None:
        with self._lock, self._journal.open("a") as journal:
            journal.write(f"{datetime.now(UTC):%H:%M:%S.%f} {text}\n")

    def count(self, heading: str, line: str, amount: int = 1) -> None:
        with self._lock:
            self.counts[heading, line] += amount

    def find(self, finding: str) -> None:
        self.note(f"FINDING {finding}")
        self.findings.append(finding)

    def spawn(self, work: Callable[[], None]) -> Thread:
        """A thread that cannot die unnoticed."""

        def guarded() -> None:
            try:
                work()
            except Exception:
                self.find(f"a thread of the campaign has failed: {traceback.format_exc()}")

        thread = Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def shortfalls(self, least: dict[Key, int]) -> list[str]:
        return [
            f"too little happened: {heading}, {line}: {self.counts[heading, line]} of at least {count}"
            for (heading, line), count in least.items()
            if self.counts[heading, line] < count
        ]

    def table(self) -> str:
        rows = (
            f"| {heading} | {line} | {count:,} |" for (heading, line), count in sorted(self.counts.items())
        )
        return "\n".join(["| What | Which | Count |", "|---|---|--:|", *rows])
