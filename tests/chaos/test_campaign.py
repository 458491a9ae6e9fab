from pathlib import Path

from chaos.campaign import Plan, run


def test_a_short_campaign_finds_nothing(tmp_path: Path) -> None:
    # On a busy machine it goes on until each fault, front and route has had its turn.
    tally = run(Plan(seed=1, minutes=0.25, pause=1, overtime=4), tmp_path)
    assert not tally.findings, "\n\n".join([*tally.findings[:10], tally.table()])
