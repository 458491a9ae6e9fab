"""A guessed type loses nothing that was written, and text is never a stand-in for numbers."""

import json
from datetime import date
from decimal import Decimal

import pytest


def column(lake, *values):
    return lake.write("a.csv", "n,v\n" + "".join(f'{n},"{it}"\n' for n, it in enumerate(values)))


def values(lake, kind="CSV", **options):
    return [it for _, it in lake.read(kind, **options)]


@pytest.mark.parametrize(
    "texts",
    [
        ["1E5", "12E3", "100000"],
        ["+4930123", "+1555123"],
        ["007", "8", "NA"],
        ["123456789012345678901", "1"],
        ["NA", "EU", "-"],
        ["nan", "inf"],
        ["1", "2", "12a", "14b"],
    ],
)
def test_codes_and_words_stay_as_they_are(lake, texts):
    column(lake, *texts)
    assert values(lake) == texts


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (["12345678901234567.89", "12345678901234567.88", "1"], Decimal),
        (["9007199254740993", "0.5"], Decimal),
        (["0.30000000000000004", "1.000000000000000056e-01", "1e-05", "1.0E7", "-inf", "+1.5"], float),
        (["+5", "-3"], int),
    ],
)
def test_numbers_keep_all_their_digits(lake, texts, kind):
    column(lake, *texts)
    found = values(lake)
    assert found == list(map(kind, texts)) and {type(it) for it in found} == {kind}


@pytest.mark.parametrize(
    ("texts", "option", "value", "expected"),
    [
        (["9", "NA", "10"], "null_text", "NA", [9, None, 10]),
        (["2024-01-15", "n/a"], "null_text", "n/a", [date(2024, 1, 15), None]),
        (["9", "oops", *["10"] * 8], "null_text", "oops", [9, None, *[10] * 8]),
        (["9", "1,234.50"], "thousands_comma", "true", [9, 1234.5]),
        (["9", "1,5"], "decimal_comma", "true", [9, 1.5]),
        (
            ["", "1/15/2024", "12/1/2023"],
            "date_format",
            "M/d/yyyy",
            [None, date(2024, 1, 15), date(2023, 12, 1)],
        ),
    ],
)
def test_a_column_that_is_nearly_numbers_or_dates_is_asked_about(lake, texts, option, value, expected):
    file = column(lake, *texts)
    error = lake.error(lake.creation("CSV"))
    assert f"{file}, line 3: column 'v'" in error and f"'{texts[1]}'" in error and option in error
    assert values(lake, **{option: value}) == expected
    lake.recreate()
    assert values(lake, text_columns="V") == [it or None for it in texts]
    assert "no column 'other'" in lake.refusal("CSV", text_columns="v, other")


@pytest.mark.parametrize(
    "odd",
    ["$5", "5 €", "5%", "(3.75)", "\u22123.75", "3.75-", "1\u00a0234,5", "\uff11\uff12", "Total", "#DIV/0!"],
)
def test_one_odd_number_among_few_is_asked_about(lake, odd):
    column(lake, "9", odd, "100", "10")
    error = lake.error(lake.creation("CSV"))
    assert f"has '{odd}'" in error and ("null_text" in error) == (odd in ("Total", "#DIV/0!"))


@pytest.mark.parametrize("odd", ["0000-00-00", "2024-02-30", "15 Jan 2024", "15-JAN-24"])
def test_one_odd_date_is_asked_about(lake, odd):
    column(lake, "2024-01-01", odd)
    assert f"has '{odd}'" in lake.error(lake.creation("CSV"))


def test_versions_and_addresses_are_text(lake):
    column(lake, "1.2.3", "10.0.0.1")
    assert values(lake) == ["1.2.3", "10.0.0.1"]


def test_a_nested_value_is_asked_about(lake):
    lake.write("a.json", '{"s": {"v": [9]}}\n{"s": {"v": ["NA"]}}')
    assert "line 2: column 's'" in lake.refusal("JSON")


def test_an_option_leaves_the_next_doubt_to_be_named(lake):
    column(lake, "1,234", "NA")
    assert "null_text = 'NA'" in lake.refusal("CSV", thousands_comma="true")


def test_json_is_asked_about_too(lake):
    file = lake.write(
        "a.json", "".join(json.dumps({"n": n, "v": it}) + "\n" for n, it in enumerate([9, "NA", 10]))
    )
    assert f"{file}, line 2: column 'v'" in lake.refusal("JSON")
    assert values(lake, "JSON", null_text="NA") == [9, None, 10]
    assert values(lake, "JSON", text_columns="v") == ["9", "NA", "10"]
    lake.write("a.json", '{"n": 1, "v": 12345678901234567.89}\n{"n": 2, "v": 1}')
    assert values(lake, "JSON") == [Decimal("12345678901234567.89"), 1]
