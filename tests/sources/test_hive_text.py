"""Hive's text files, and the DDL that Hive prints for its tables."""

import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import orc, parquet

from sources.conftest import COMPRESSORS

HIVE = "org.apache.hadoop.hive"
LAZY = f"ROW FORMAT SERDE '{HIVE}.serde2.lazy.LazySimpleSerDe'"
OPEN_CSV = f"ROW FORMAT SERDE '{HIVE}.serde2.OpenCSVSerde'"
TEXT = (
    "STORED AS INPUTFORMAT 'org.apache.hadoop.mapred.TextInputFormat'"
    f" OUTPUTFORMAT '{HIVE}.ql.io.HiveIgnoreKeyTextOutputFormat'"
)
COMMAS = "ROW FORMAT DELIMITED FIELDS TERMINATED BY ','"
PAIR = "(id INT, city STRING)"
ROWS = [(1, "Köln"), (2, None)]


def ddl(lake, columns, clauses, properties=""):
    listed = properties and f"TBLPROPERTIES ({properties})"
    return f"CREATE EXTERNAL TABLE t {columns} {clauses} LOCATION '{lake.root}' {listed}"


def test_the_defaults_are_those_of_hive(lake):
    lake.write("000000_0", '1\1"a,b\1true\0011.005\n2\1\1\1\n3\1\\N\1\\N\1\\N\n4\1 C:\\x \1FALSE\0012\n')
    assert lake.read("TEXTFILE", "(id INT, s STRING, ok BOOLEAN, price DECIMAL(5, 2))") == [
        (1, '"a,b', True, Decimal("1.01")),
        (2, "", None, None),
        (3, None, None, None),
        (4, " C:\\x ", False, 2),
    ]
    lake.recreate()
    assert "column" in lake.refusal("TEXTFILE")


def test_a_file_reads_the_same_however_it_was_saved(lake):
    clean = "1\1Köln\n2\1\\N\n"
    forms = {
        "unended": clean.rstrip(),
        "marked": "\ufeff" + clean,
        "utf-16": clean.encode("utf-16"),
        "crlf": clean.replace("\n", "\r\n"),
        "wider": clean.replace("\n", "\1more\1\n"),
        **{f"000000_0{ending}": clean for ending in COMPRESSORS},
    }
    for name, content in forms.items():
        lake.write(name, content)
    lake.write("empty", "")
    assert lake.read("TEXTFILE", PAIR) == [row for row in ROWS for _ in forms]


def test_options_say_how_a_file_was_saved(lake):
    lake.write("a", "Report\nKöln\\;Süd;1.234,5;01.02.2024;1706792645;-\nEnd\n".encode("cp1252"))
    rows = lake.read(
        "TEXTFILE",
        "(city STRING, amount DOUBLE, day DATE, at TIMESTAMP, note STRING)",
        delimiter=";",
        escape="\\",
        encoding="windows-1252",
        decimal_comma="true",
        date_format="dd.MM.yyyy",
        timestamp_format="epoch_seconds",
        null_text="-",
        skip_lines=1,
        skip_footer_lines=1,
    )
    assert rows == [("Köln;Süd", 1234.5, date(2024, 2, 1), datetime(2024, 2, 1, 13, 4, 5), None)]
    lake.recreate()


@pytest.mark.parametrize(
    ("delimiters", "clauses"),
    [
        ("|,:", "STORED AS TEXTFILE OPTIONS (delimiter = '|', item_delimiter = ',', key_delimiter = ':')"),
        ("\1\2\3", "STORED AS TEXTFILE"),
        (
            "\t,:",
            r"ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' COLLECTION ITEMS TERMINATED BY ','"
            " MAP KEYS TERMINATED BY ':'",
        ),
        (
            "\1\2\3",
            r"ROW FORMAT DELIMITED FIELDS TERMINATED BY '\001' COLLECTION ITEMS TERMINATED BY '\002'"
            r" MAP KEYS TERMINATED BY '\003'",
        ),
        (
            "|;=",
            f"{LAZY} WITH SERDEPROPERTIES ('field.delim'='|', 'collection.delim'=';', 'mapkey.delim'='=')",
        ),
    ],
)
def test_arrays_maps_and_structs(lake, delimiters, clauses):
    text = "1|a,\\N,b|x:1,y:\\N|ann,7|1:2,3\n2|||bob|\n3|\\N|\\N|\\N|\\N\n"
    lake.write("a", text.translate(str.maketrans("|,:", delimiters)))
    columns = (
        "(id INT, tags ARRAY<STRING>, counts MAP<STRING,INT>, who STRUCT<name:STRING,age:INT>,"
        " grid ARRAY<ARRAY<INT>>)"
    )
    lake.run(ddl(lake, columns, clauses))
    assert [[it and json.loads(it) for it in row[1:]] for row in lake.rows()] == [
        [["a", None, "b"], {"x": 1, "y": None}, {"name": "ann", "age": 7}, [[1, 2], [3]]],
        [[], {}, {"name": "bob", "age": None}, []],
        [None] * 4,
    ]
    lake.recreate()


def test_all_clauses_together(lake):
    lake.write("day=2024-01-31/a", "id|tags|note\n1|a\\,b,c\\|d|e\\\\\n2|x|\n")
    clauses = (
        r"ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' ESCAPED BY '\\' COLLECTION ITEMS TERMINATED BY ','"
        r" MAP KEYS TERMINATED BY ':' LINES TERMINATED BY '\n' NULL DEFINED AS '' STORED AS TEXTFILE"
    )
    columns = "(id BIGINT, tags ARRAY<STRING>, note STRING) PARTITIONED BY (day DATE)"
    lake.run(ddl(lake, columns, clauses, "'skip.header.line.count' = '1'"))
    assert lake.rows() == [
        (1, '["a,b","c|d"]', "e\\", date(2024, 1, 31)),
        (2, '["x"]', None, date(2024, 1, 31)),
    ]
    shown = lake.recreate()
    assert "OPTIONS" in shown and "ROW FORMAT" not in shown


def serde(name, properties):
    return f"{name} WITH SERDEPROPERTIES ({properties}) {TEXT}"


DECLARED = {
    "plain": (f"{LAZY} {TEXT}", "", "1\1Köln\n2\1\\N\n"),
    "no delimiter": ("ROW FORMAT DELIMITED", "", "1\1Köln\n2\1\\N\n"),
    "format as a character": (serde(LAZY, "'serialization.format'=','"), "", "1,Köln\n2,\\N\n"),
    "format as a number": (serde(LAZY, "'serialization.format'='1'"), "", "1\1Köln\n2\1\\N\n"),
    "field.delim before format": (
        serde(LAZY, r"'field.delim'='\t', 'serialization.format'='1', 'line.delim'='\n'"),
        "",
        "1\tKöln\n2\t\\N\n",
    ),
    "unicode escape": (serde(LAZY, r"'field.delim'='\u0001'"), "", "1\1Köln\n2\1\\N\n"),
    "escape": (serde(LAZY, "'field.delim'='l', 'escape.delim'='^'"), "", "1lKö^ln\n2l\\N\n"),
    "null": (COMMAS, "'serialization.null.format'='nil'", "1,Köln\n2,nil\n"),
    "encoding": (COMMAS, "'serialization.encoding'='ISO-8859-1'", b"1,K\xf6ln\n2,\\N\n"),
    "header and footer": (
        COMMAS,
        "'skip.header.line.count'='2', 'skip.footer.line.count'='1'",
        "Report\nid,city\n1,Köln\n2,\\N\n2 rows\n",
    ),
    "csv": (f"{OPEN_CSV} STORED AS TEXTFILE", "", '"1","Köln"\n2,\n'),
    "csv with properties": (
        serde(OPEN_CSV, r"""'separatorChar'=';', 'quoteChar'='\'', 'escapeChar'='\\'"""),
        "'skip.header.line.count'='1'",
        "other;names\n1;'Köln'\n2;\n",
    ),
    "json": (
        f"ROW FORMAT SERDE 'org.apache.hive.hcatalog.data.JsonSerDe' {TEXT}",
        "",
        '{"id": 1, "city": "Köln"}\n{"id": 2}\n',
    ),
    "json of Hive 4": (f"ROW FORMAT SERDE '{HIVE}.serde2.JsonSerDe'", "", '{"id":1,"city":"Köln"}\n{"id":2}'),
}


@pytest.mark.parametrize("form", DECLARED)
def test_serdes_and_their_properties(lake, form):
    clauses, properties, content = DECLARED[form]
    lake.write("000000_0", content)
    lake.run(ddl(lake, PAIR, clauses, properties))
    assert lake.rows() == ROWS
    lake.recreate()


def test_timestamp_formats_has_one_pattern(lake):
    lake.write("a", "01.02.2024 13:04\n")
    lake.run(ddl(lake, "(at TIMESTAMP)", serde(LAZY, "'timestamp.formats'='dd.MM.yyyy HH:mm'")))
    assert lake.rows() == [(datetime(2024, 2, 1, 13, 4),)]
    several = ddl(lake, "(at TIMESTAMP)", serde(LAZY, "'timestamp.formats'='dd.MM.yyyy HH:mm,millis'"))
    assert "timestamp.formats" in lake.error("DROP TABLE t", several)


@pytest.mark.parametrize(
    ("writer", "classes"),
    [
        (orc, ("orc.OrcSerde", "orc.OrcInputFormat", "orc.OrcOutputFormat")),
        (
            parquet,
            (
                "parquet.serde.ParquetHiveSerDe",
                "parquet.MapredParquetInputFormat",
                "parquet.MapredParquetOutputFormat",
            ),
        ),
    ],
    ids=["orc", "parquet"],
)
def test_what_hive_prints_can_be_pasted(lake, writer, classes):
    writer.write_table(pa.table({"id": [1, 2], "city": ["Köln", None]}), lake.write("year=2024/000000_0", ""))
    reader, source, sink = (f"{HIVE}.ql.io.{name}" for name in classes)
    lake.run(f"""CREATE EXTERNAL TABLE `t`(
          `id` bigint COMMENT 'The key',
          `city` varchar(20))
        COMMENT 'Visits'
        PARTITIONED BY (
          `year` int)
        ROW FORMAT SERDE
          '{reader}'
        WITH SERDEPROPERTIES (
          'serialization.format'='1')
        STORED AS INPUTFORMAT
          '{source}'
        OUTPUTFORMAT
          '{sink}'
        LOCATION
          'file:{lake.root}'
        TBLPROPERTIES (
          'bucketing_version'='2',
          'numRows'='99',
          'transactional'='false',
          'transient_lastDdlTime'='1706792645')""")
    assert lake.rows() == [(*row, 2024) for row in ROWS]
    assert "numrows" not in lake.recreate().lower()


@pytest.mark.parametrize(
    ("clauses", "properties", "cause"),
    [
        ("STORED AS ORC", "'transactional'='true'", "transactional"),
        (COMMAS, "'serialization.last.column.takes.rest'='true'", "takes.rest"),
        (COMMAS, "'skip.header.line.count'='some'", "some"),
        (f"{COMMAS} LINES TERMINATED BY ';'", "", "line"),
        ("ROW FORMAT DELIMITED FIELDS TERMINATED BY '||'", "", "character"),
        (f"ROW FORMAT SERDE '{HIVE}.serde2.RegexSerDe'", "", "regexserde"),
        (TEXT.replace("mapred.Text", "mapred.SequenceFile"), "", "sequencefile"),
        ("STORED AS RCFILE", "", "rcfile"),
    ],
)
def test_what_would_change_the_rows_is_refused(lake, clauses, properties, cause):
    assert cause in lake.error(ddl(lake, PAIR, clauses, properties)).lower()


def test_a_file_may_be_narrower_than_the_table_but_not_ragged(lake):
    lake.write("old", "1,Rome\n")
    lake.write("new", "2,Oslo,7\n")
    lake.run(ddl(lake, PAIR, COMMAS))
    assert lake.rows() == [(1, "Rome"), (2, "Oslo")]
    lake.run("ALTER TABLE t ADD COLUMNS (q INT)")
    assert lake.rows() == [(1, "Rome", None), (2, "Oslo", 7)]
    for ragged in ("3,Rome\n4\n", "3,Rome\n4,Rome,8\n"):
        file = lake.write("ragged", ragged)
        assert f"{file}, line 2" in lake.error("SELECT * FROM t")


def test_a_wrong_delimiter_does_not_put_whole_rows_into_the_first_column(lake):
    file = lake.write("a", "Oslo,Norway\n")
    error = lake.refusal("TEXTFILE", "(city STRING, country STRING)")
    assert str(file) in error and "FIELDS TERMINATED BY" in error
    assert lake.read("TEXTFILE", "(line STRING)") == [("Oslo,Norway",)]
    lake.write("a", "Oslo\n")
    assert lake.read("TEXTFILE", "(city STRING, country STRING)") == [("Oslo", None)]


@pytest.mark.parametrize(
    ("kind", "value"),
    [("INT", "NULL"), ("DATE", "01/02/2024"), ("ARRAY<INT>", "1\2x"), ("MAP<STRING,INT>", "a\3x")],
)
def test_a_bad_value_is_an_error_and_not_null(lake, kind, value):
    file = lake.write("a", f"Title\n1\1\\N\n2\1{value}\n")
    assert f"{file}, line 3: column 'v" in lake.refusal("TEXTFILE", f"(id INT, v {kind})", skip_lines=1)


def test_a_cube_follows_the_files(lake):
    lake.write("day=2024-01-01/000000_0", "1,a\n")
    february = lake.write("day=2024-02-01/000000_0.bz2", "2,b\n")
    lake.write("day=__HIVE_DEFAULT_PARTITION__/000000_0", "4,c\n")
    lake.write(".hive-staging/day=2024-01-01/000000_0", "64,d\n")
    lake.run(ddl(lake, "(q INT, note STRING) PARTITIONED BY (day DATE)", COMMAS))
    lake.build()
    assert lake.standing() == ("cube", 7, [])
    lake.write("day=2024-01-01/000000_0_copy_1", "8,e\n")
    assert lake.standing() == ("hybrid", 15, [])
    february.unlink()
    assert lake.standing() == ("hybrid", 13, [2])
    lake.run("BUILD CUBE c")
    assert lake.standing() == ("cube", 13, [])


def test_buckets_are_read_like_other_files(lake):
    lake.write("000000_0", "1\x01a\n")
    lake.run(
        lake.creation("TEXTFILE", "(n INT, s STRING) CLUSTERED BY (n) SORTED BY (s DESC) INTO 4 BUCKETS")
    )
    assert lake.rows() == [(1, "a")]
