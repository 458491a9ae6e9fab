"""CSV as people and their programs save it."""

import csv
import io
from datetime import date, datetime
from decimal import Decimal

import pytest

from sources.conftest import COMPRESSORS

HEADER = ["id", "city", "amount", "day", "code"]
COLUMNS = "id bigint, city string, amount double, day date, code string"
ROWS = [
    (1, "Köln", 1234.5, date(2024, 1, 31), "007"),
    (2, 'a "b",\nc; d|e\tf', None, date(2024, 2, 1), "8"),
    (3, None, -0.25, None, "9"),
]


def saved(header=HEADER, rows=ROWS, lineterminator="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator=lineterminator, **dialect).writerows([header, *rows])
    return text.getvalue()


CLEAN = saved()
SAME = {
    "clean": CLEAN,
    "no last line break": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "mark before a quote": "\ufeff" + saved(quoting=csv.QUOTE_ALL),
    "utf-16-le": ("\ufeff" + saved(delimiter="\t", lineterminator="\r\n")).encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": saved(lineterminator="\r\n"),
    "cr": saved(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "semicolons": saved(delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "blank lines": "\n\n" + saved(rows=[[], ROWS[0], [], [], *ROWS[1:], []]),
    "empty rows": saved(rows=[ROWS[0], [""] * 5, *ROWS[1:], [""] * 5, [""] * 5]),
    "empty columns": saved([*HEADER, "", ""], [[*row, "", ""] for row in ROWS]),
    "padded names": saved([f" {name}  " for name in HEADER]),
    "cased names": saved(["ID", "City", "AMOUNT", "Day", "cOdE"]),
    "padded numbers": CLEAN.replace("1234.5", " 1234.5 ").replace("2024-01-31", " 2024-01-31"),
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,,,\nMade on,2024-03-01,,,\n,,,,\n" + CLEAN,
    "title with another delimiter": "Sales, by city\n" + saved(delimiter=";"),
    "twenty titles": "Sales report\n" * 20 + CLEAN,
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_reads_the_same_however_it_was_saved(lake, form):
    lake.write("sales.csv", SAME[form])
    assert lake.read("CSV") == ROWS
    assert lake.columns() == COLUMNS
    assert lake.read("CSV", f"({COLUMNS})") == ROWS


def test_each_file_of_a_folder_has_its_own_form(lake):
    for form, content in SAME.items():
        lake.write(f"{form}.csv", content)
    assert lake.read("CSV") == [row for row in ROWS for _ in SAME]
    assert lake.run("SELECT COUNT(*) FROM t") == [(len(ROWS) * len(SAME),)]


WITH_OPTIONS = {
    "windows-1252": (CLEAN.encode("cp1252"), {"encoding": "windows-1252"}),
    "another label": (CLEAN.encode("cp1252"), {"encoding": "Latin1"}),
    "utf-16 without a mark": (CLEAN.encode("utf-16-le"), {"encoding": "utf-16le"}),
    "decimal comma": (
        saved(delimiter=";").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
        {"decimal_comma": "true"},
    ),
    "quoted decimal comma": (
        CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
        {"decimal_comma": "true"},
    ),
    "day first": (
        CLEAN.replace("2024-01-31", "31.01.2024").replace("2024-02-01", "01.02.2024"),
        {"date_format": "dd.MM.yyyy"},
    ),
    "month first": (
        CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024"),
        {"date_format": "M/d/yyyy"},
    ),
    "delimiter": (saved(delimiter="~"), {"delimiter": "~"}),
    "quote": (saved(quotechar="'"), {"quote": "'"}),
    "escape": (saved(doublequote=False, escapechar="\\"), {"escape": "\\"}),
    "null text": (
        saved(rows=[["N/A" if it is None else it for it in row] for row in ROWS]),
        {"null_text": "N/A"},
    ),
    "skipped lines": ("a,b,c,d,e\n" * 25 + CLEAN, {"skip_lines": 25}),
    "footer": (CLEAN + "Total,,1234.25,,\nPrinted on Monday\n\n", {"skip_footer_lines": 2}),
}


@pytest.mark.parametrize("form", WITH_OPTIONS)
def test_options_say_how_a_file_was_saved(lake, form):
    content, options = WITH_OPTIONS[form]
    lake.write("sales.csv", content)
    assert lake.read("CSV", **options) == ROWS
    assert lake.columns() == COLUMNS
    lake.recreate()


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_compressed_files_are_read_to_their_end(lake, ending):
    file = lake.write(f"sales.csv{ending}", CLEAN.encode("utf-16"))
    assert lake.read("CSV") == ROWS
    # Appending to a compressed log, or compressing in parallel, gives several streams in one file.
    first, second = COMPRESSORS[ending](CLEAN.encode()), COMPRESSORS[ending](b"4,Rome,1,2024-03-01,x\n")
    file.write_bytes(first + second)
    assert lake.rows() == [*ROWS, (4, "Rome", 1, date(2024, 3, 1), "x")]
    for damaged in (first[:-12], CLEAN.encode()):
        file.write_bytes(damaged)
        assert str(file) in lake.error("SELECT * FROM t")


def test_characters_of_several_bytes_survive_the_ends_of_buffers(lake):
    # In Shift JIS the second bytes of these are a backslash and a bar.
    word = "表ポ" * 50
    lake.write("a.csv", ("n|word\n" + "".join(f"{n}|{word}\n" for n in range(1000))).encode("shift_jis"))
    lake.create("CSV", encoding="shift_jis")
    assert lake.run("SELECT word, COUNT(*) FROM t GROUP BY word") == [(word, 1000)]


def test_an_escape_counts_only_within_quotes(lake):
    lake.write("a.csv", 'n,path\n1,C:\\temp\n2,"a\\"b\\\\c"\n')
    assert lake.read("CSV", escape="\\") == [(1, "C:\\temp"), (2, 'a"b\\c')]


def test_without_a_header_columns_go_by_position(lake):
    lake.write("a.csv", "1;Oslo\n2;Rome\n")
    assert lake.read("CSV", header="false") == [(1, "Oslo"), (2, "Rome")]
    assert lake.columns() == "_c0 bigint, _c1 string"
    lake.create("CSV", "(n INT, city STRING)", header="false")
    assert lake.run("SELECT city FROM t WHERE n = 2") == [("Rome",)]
    lake.recreate()


def test_a_title_above_plain_text_needs_columns_or_skip_lines(lake):
    lake.write("a.csv", "Our staff,\nname,city\nann,Oslo\nbob,Rome\n")
    rows = [("ann", "Oslo"), ("bob", "Rome")]
    assert lake.read("CSV", "(name STRING, city STRING)") == rows
    assert lake.read("CSV", skip_lines=1) == rows


def test_the_header_is_the_row_that_names_most_columns(lake):
    lake.write("a.csv", "city,Oslo,\nid,city,q\n1,Oslo,2\n")
    assert lake.read("CSV", "(q INT, city STRING, id INT)") == [(2, "Oslo", 1)]


def test_sparse_rows_are_not_taken_for_titles(lake):
    lake.write("a.csv", "name,city,job,note\nann,,,\nbob,Rome,cook,new\ncat,Oslo,vet,old\n")
    assert [row[0] for row in lake.read("CSV")] == ["ann", "bob", "cat"]
    assert lake.columns() == "name string, city string, job string, note string"


@pytest.mark.parametrize(
    "delimiter, text", [(",", "a|b|c"), ("\t", "Main Street, Oslo, Norway"), (";", "a,b,c")]
)
def test_delimiters_within_the_values_do_not_make_the_header_a_title(lake, delimiter, text):
    rows = [(number, text) for number in range(3)]
    lake.write("a.csv", saved(["id", "note"], rows, delimiter=delimiter))
    assert lake.read("CSV") == rows


def test_types_are_chosen_from_all_rows_of_all_files(lake):
    header = "flag,whole,late,day,at,zeros,slashes,comma,word\n"
    row = 'true,1,1,2024-01-31,2024-01-31 01:02:03,1,01/02/2024,"1,5",1\n'
    lake.write("a.csv", header + row)
    last = 'FALSE,-9223372036854775808,1e3,2024-02-29,2024-02-29T23:59:59.25,007,03/04/2024,"2,5",x\n'
    lake.write("b.csv", header + row * 3000 + last)
    lake.create("CSV", text_columns="slashes, comma, word")
    assert lake.columns() == (
        "flag boolean, whole bigint, late double, day date, at timestamp,"
        " zeros string, slashes string, comma string, word string"
    )
    at = datetime(2024, 2, 29, 23, 59, 59, 250000)
    assert lake.run("SELECT * FROM t WHERE NOT flag") == [
        (False, -(2**63), 1000, at.date(), at, "007", "03/04/2024", "2,5", "x")
    ]


@pytest.mark.parametrize(
    ("pattern", "text", "microsecond"),
    [
        ("dd/MM/yyyy HH:mm:ss", "01/02/2024 13:04:05", 0),
        ("M/d/yyyy h:mm:ss a", "2/1/2024 1:04:05 PM", 0),
        ("yyyyMMdd'T'HHmmss.SSS", "20240201T130405.250", 250000),
        ("epoch_seconds", "1706792645", 0),
        ("epoch_millis", "1706792645250", 250000),
    ],
)
def test_timestamp_formats(lake, pattern, text, microsecond):
    lake.write("a.csv", f"n,at\n1,{text}\n")
    at = datetime(2024, 2, 1, 13, 4, 5, microsecond)
    assert lake.read("CSV", "(n INT, at TIMESTAMP)", timestamp_format=pattern) == [(1, at)]
    lake.recreate()


def test_decimals_are_rounded_to_their_scale(lake):
    lake.write("a.csv", "n,price\n1,1.005\n2,-1.005\n3,1.004\n4,7\n")
    prices = [price for _, price in lake.read("CSV", "(n INT, price DECIMAL(5, 2))")]
    assert prices == [Decimal(it) for it in ("1.01", "-1.01", "1.00", "7.00")]


@pytest.mark.parametrize(
    ("kind", "value", "options"),
    [
        ("INT", "1.5", {}),
        ("TINYINT", "128", {}),
        ("BOOLEAN", "perhaps", {}),
        ("DOUBLE", "1,5", {}),
        ("DOUBLE", "1.5", {"decimal_comma": "true"}),
        ("DECIMAL(4, 2)", "99.995", {}),
        ("DATE", "01/02/2024", {}),
        ("DATE", "2023-02-29", {}),
        ("DATE", "31.02.2024", {"date_format": "dd.MM.yyyy"}),
        ("DATE", "01.02.24", {"date_format": "dd.MM.yyyy"}),
        ("TIMESTAMP", "2024-01-01 25:00:00", {}),
        ("TIMESTAMP", "9223372036854775807", {"timestamp_format": "epoch_seconds"}),
    ],
)
def test_a_bad_value_is_named_with_its_file_line_and_column(lake, kind, value, options):
    # Lines are counted as an editor shows them.
    file = lake.write("a.csv.gz", f'Title\r\n\r\nnote;v\r\n"two\r\nlines";\r\n\r\nx;{value}\r\n')
    error = lake.refusal("CSV", f"(note STRING, v {kind})", **options)
    assert f"{file}, line 7: column 'v'" in error and value in error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"n,city\n1,Oslo\n2\n", "line 3"),
        (b"n,city\n1,Oslo\n2,Rome,Italy\n", "line 3"),
        (b'n,city\n1,"Oslo\n2,Rome\n', "line 2"),
        (b"n,city\r1,Oslo\rx,Rome\r", "line 3"),
        (b"n,city\n1,Oslo\n2,K\xf6ln\n", "line 3"),
        (b"n,city,City\n1,Oslo,Rome\n", "city"),
    ],
)
def test_a_malformed_file_is_named(lake, content, cause):
    file = lake.write("a.csv", content)
    error = lake.refusal("CSV", "(n INT, city STRING)")
    assert str(file) in error and cause in error.lower()


def test_a_whole_number_may_end_as_pandas_writes_it(lake):
    lake.write("a.csv", "n\n1.0\n-20.0\n")
    assert lake.read("CSV", "(n INT)") == [(-20,), (1,)]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("encoding", "klingon"),
        ("delimiter", "||"),
        ("delimiter", "§"),
        ("quote", "«"),
        ("header", "perhaps"),
        ("skip_lines", "-1"),
        ("item_delimiter", ","),
        ("delimeter", ";"),
    ],
)
def test_a_bad_option_is_named(lake, option, value):
    lake.write("a.csv", CLEAN)
    assert option in lake.error(lake.creation("CSV", **{option: value}))


def test_a_column_that_came_later_is_null_in_older_files(lake):
    lake.write("1.csv", "id,q\n1,10\n")
    lake.create("CSV")
    lake.write("2.csv", "City,Q,id\nOslo,20,2\n")
    assert lake.rows() == [(1, 10), (2, 20)]
    lake.run("ALTER TABLE t ADD COLUMNS (city STRING)")
    grown = [(1, 10, None), (2, 20, "Oslo")]
    assert lake.rows() == grown
    assert lake.read("CSV", "(id INT, q INT, city STRING)") == grown
    lake.create("CSV")
    assert lake.run("SELECT id, q, city FROM t ORDER BY id") == grown


def test_a_column_that_may_be_misspelled_is_an_error(lake):
    lake.write("1.csv", "id,amount\n1,10\n")
    assert "amuont" in lake.refusal("CSV", "(id INT, amuont INT)")
    lake.create("CSV")
    file = lake.write("2.csv", "id,amuont\n2,20\n")
    error = lake.error("SELECT SUM(amount) FROM t")
    assert str(file) in error and "'amount'" in error
    assert str(lake.root) in lake.refusal("CSV")


def test_markers_and_files_without_rows_add_nothing(lake):
    lake.write("deep/er/part-00000", CLEAN)
    for name in ("_SUCCESS", ".part-00000.crc", "deep_$folder$", "_temporary/0/a.csv", ".staging/a.csv"):
        lake.write(name, b"\xff\x00 no table")
    lake.write("empty.csv", "")
    lake.write("header.csv", saved(rows=[]))
    assert lake.read("CSV") == ROWS


def test_a_table_only_reads_its_files(lake):
    file = lake.write("a.csv", "q\n1\n")
    lake.create("CSV")
    assert "read-only" in lake.error("INSERT INTO t VALUES (2)")
    assert "exists" in lake.error(lake.creation("CSV"))
    lake.run(lake.creation("CSV", "(other DATE)").replace("TABLE t", "TABLE IF NOT EXISTS t"))
    assert lake.rows() == [(1,)]
    lake.run("DROP TABLE t")
    assert file.read_text() == "q\n1\n"
    assert "absolute" in lake.error("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'data/a.csv'")


def test_a_cube_follows_the_files(lake):
    lake.write("1.csv", "day,q\n2024-01-01,1\n")
    february = lake.write("2.csv.gz", "Report\nQ;Day\n2;2024-02-01\n")
    lake.create("CSV", "(day DATE, q INT)")
    lake.build()
    assert lake.standing() == ("cube", 3, [])
    lake.write("_SUCCESS", "")
    assert lake.standing() == ("cube", 3, [])
    lake.write("3.csv", "day,q,note\n2024-03-01,4,new\n")
    lake.run("ALTER TABLE t ADD COLUMNS (note STRING)")
    assert lake.standing() == ("hybrid", 7, [])
    february.unlink()
    assert lake.standing() == ("hybrid", 5, [2])
    lake.run("BUILD CUBE c")
    assert lake.standing() == ("cube", 5, [])


@pytest.mark.parametrize("rows", ['1,"5\\" disk"\n2,b\n', '1,"5 inch\n2,"7 inch\n3,c\n', '1,"Big" Joe\n'])
def test_text_after_a_closing_quote_is_refused(lake, rows):
    file = lake.write("a.csv", "n,s\n0,a\n" + rows)
    for columns in ("", "(n INT, s STRING)"):
        assert f"{file}, line 3: text follows a closing quote" in lake.refusal("CSV", columns)


@pytest.mark.parametrize(
    ("header", "right"), [("n, s, t", (1, "Köln", " x")), ("n,s, t", (1, " Köln", "  x"))]
)
def test_a_space_after_each_delimiter_of_the_header_is_part_of_the_delimiter(lake, header, right):
    lake.write("a.csv", f"{header}\n1, Köln,  x\n")
    assert lake.read("CSV") == [right]


def test_quotes_can_be_plain_text(lake):
    lake.write("a.tsv", 'n\ts\n1\t"Big" Joe\n2\t"5 inch\n')
    assert lake.read("CSV", quote="") == [(1, '"Big" Joe'), (2, '"5 inch')]
    lake.recreate()


def test_quotes_are_followed_across_the_ends_of_buffers(lake):
    rows = [(n, '"' * (n % 3) + "x" * (n % 7 + 1) + '",\n' * (n % 2)) for n in range(9000)]
    lake.write("a.csv", '"Sales" report\n\n' + saved(["n", "s"], rows, quoting=csv.QUOTE_ALL))
    assert lake.read("CSV") == rows


def test_a_quoted_empty_row_is_data(lake):
    lake.write("a.csv", 'x\n1\n""\n\n3\n""')
    assert lake.read("CSV") == [(None,), (None,), (1,), (3,)]
    lake.write("a.csv", 'x,y\n"",""\n,\n1,2\n')
    assert lake.read("CSV") == [(None, None), (1, 2)]
