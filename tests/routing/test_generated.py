from routing.compare import compare


def test_routing_changes_no_answer() -> None:
    tally = compare(queries=800, seed=0, length=25, shrink_seconds=20)
    assert not tally.findings, "\n\n".join(map(str, tally.findings))
    assert tally.counts["routed"] > 400, tally.reasons.most_common(10)
    assert tally.counts["hybrid"] > 40
    assert tally.counts["rejected"] < 8, tally.rejected
