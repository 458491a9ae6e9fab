"""What a run has found."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import zip_longest

from answers.finding import Finding
from answers.verdict import Grade, Verdict

# How many findings of each verdict are kept.
_EXAMPLES = 100


@dataclass
class Tally:
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    routes: Counter[str] = field(default_factory=Counter)
    with_subqueries: int = 0
    examples: dict[Verdict, list[Finding]] = field(default_factory=dict)
    shrunk: list[Finding] = field(default_factory=list)

    def keep(self, *findings: Finding) -> None:
        for finding in findings:
            kept = self.examples.setdefault(finding.verdict, [])
            kept.append(finding)
            kept.sort(key=lambda it: len(it.statement.sql))
            del kept[_EXAMPLES:]

    def add(self, other: "Tally") -> None:
        self.verdicts += other.verdicts
        self.routes += other.routes
        self.with_subqueries += other.with_subqueries
        for findings in other.examples.values():
            self.keep(*findings)

    def count(self, *grades: Grade) -> int:
        return sum(count for it, count in self.verdicts.items() if it.grade in grades)

    def ranked(self) -> list[Verdict]:
        """The gravest come first, and of those the most frequent."""
        return sorted(self.examples, key=lambda it: (list(Grade).index(it.grade), -self.verdicts[it]))

    def worth_shrinking(self, most: int) -> list[Finding]:
        """An error's message names its cause, so one example does. Wrong rows can have many causes."""
        groups = [
            self.examples[it][: _EXAMPLES if it.grade is Grade.WRONG else 1]
            for it in self.ranked()
            if it.grade is not Grade.UNJUDGED
        ]
        wrong = [it for turn in zip_longest(*groups) for it in turn if it and it.verdict.grade is Grade.WRONG]
        others = [it[0] for it in groups if it[0].verdict.grade is not Grade.WRONG]
        return [it for pair in zip_longest(wrong, others) for it in pair if it][:most]

    @property
    def passes(self) -> bool:
        answered = self.verdicts.total() - self.count(Grade.UNJUDGED)
        return not self.count(Grade.WRONG, Grade.BROKEN) and self.count(Grade.REFUSED) * 1000 < answered

    def report(self) -> str:
        lines = []
        for verdict in self.ranked():
            scripts = {it.statement.sql: it for it in self.shrunk if it.verdict == verdict}
            lines += [f"{it}\n" for it in scripts.values()]
        for it in self.ranked():
            seed = self.examples[it][0].seed
            lines.append(f"{self.verdicts[it]:7} {it.grade.value}, as with seed {seed}. {it.cause}")
        total = self.verdicts.total()
        lines += [
            "",
            f"Queries: {total}",
            f"With a subquery or a set operation: {self.with_subqueries}, {self.with_subqueries / total:.0%}",
            f"Answered from cubes: {self.routes['cube']}, and with unbuilt rows: {self.routes['hybrid']}",
            *(f"{it.value}: {self.count(it)}" for it in reversed(Grade)),
        ]
        return "\n".join(lines)
