//! Users' Parquet and CSV files, and damage to the warehouse's own.

use std::fs;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray};
use cubegate_protocol::ErrorKind;
use cubegate_tests::{Session, assert_contains};
use parquet::arrow::ArrowWriter;

use crate::site;

fn parquet<const N: usize>(columns: [(&str, ArrayRef); N]) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn numbers(values: impl IntoIterator<Item = i32>) -> Vec<u8> {
    parquet([("n", Arc::new(Int32Array::from_iter_values(values)))])
}

fn external(name: &str, format: &str, location: &str) -> String {
    format!("CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{location}'")
}

#[tokio::test]
async fn a_folder_of_parquet_files_is_matched_by_column_name() {
    let site = site();
    let (gateway, folder) = (site.gateway(&[]), "my data [1]* 100%#?");
    let session = gateway.session("ann").await;
    site.write(&format!("{folder}/old.parquet"), parquet([("ID", Arc::new(Int32Array::from(vec![1])))]));
    let newer = parquet([
        ("Name", Arc::new(StringArray::from(vec!["b"]))),
        ("id", Arc::new(Int64Array::from(vec![1 << 40]))),
    ]);
    site.write(&format!("{folder}/deeper/part-0"), newer);
    site.write(&format!("{folder}/_SUCCESS"), "");
    site.write(&format!("{folder}/.old.parquet.crc"), "x");
    let location = site.path(folder).display().to_string();
    session.run(&external("found", "PARQUET", &location)).await;
    assert_eq!(session.run("SELECT id, name FROM found ORDER BY id").await, "1|NULL\n1099511627776|b");
    assert_eq!(session.run("SELECT COUNT(*) FROM found").await, "2");
    assert_contains(
        session.fail(&external("t (id DATE)", "PARQUET", &location)).await.message,
        "column 'id' is date in the table but",
    );
    assert_contains(
        session.fail(&external("t (key INT)", "PARQUET", &location)).await.message,
        "column 'key' is not in",
    );
    session.run("DROP TABLE found").await;
    assert_eq!(site.files(folder).len(), 4);
}

#[tokio::test]
async fn statistics_that_leave_out_nan_lose_no_rows() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let file =
        site.write("ratios.parquet", parquet([("ratio", Arc::new(Float64Array::from(vec![1.0, f64::NAN])))]));
    session.run(&external("t", "PARQUET", &file)).await;
    assert_eq!(session.run("SELECT COUNT(*), MAX(ratio) FROM t WHERE ratio > 5").await, "1|NaN");
}

#[tokio::test]
async fn a_missing_or_damaged_file_is_named() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let (folder, good) = (site.path("data").display().to_string(), numbers(0..5000));
    assert_contains(
        session.fail(&external("t", "PARQUET", &folder)).await.message,
        &format!("cannot read {folder}: No such file"),
    );
    site.write("data/a.parquet", &good);
    session.run(&external("t", "PARQUET", &folder)).await;

    let mut bad_pages = good.clone();
    bad_pages[4..200].fill(0xff);
    for bytes in [&b""[..], b"n\n1\n2\n3\n4\n5\n", &good[..good.len() - 100], &bad_pages] {
        let path = site.write("data/b.parquet", bytes);
        let error = session.fail("SELECT SUM(n) FROM t").await;
        assert_eq!(error.kind, ErrorKind::Storage);
        assert_contains(error.message, &format!("table default.t: cannot read {path} as Parquet"));
    }
    fs::remove_dir_all(&folder).unwrap();
    assert_contains(session.fail("SELECT SUM(n) FROM t").await.message, &format!("cannot read {folder}"));
    site.write("data/a.parquet", numbers(1..4));
    assert_eq!(session.run("SELECT SUM(n) FROM t").await, "6");
}

async fn sum_and_route(session: &Session) -> String {
    let sum = session.run("SELECT SUM(n) FROM t").await;
    format!("{sum} {}", session.run("SELECT route FROM system.queries ORDER BY started DESC LIMIT 1").await)
}

#[tokio::test]
async fn any_change_to_the_files_is_seen() {
    let site = site();
    let gateway = site.gateway(&["query.cache.enabled=false"]);
    let session = gateway.session("ann").await;
    let first = site.write("data/a.parquet", numbers([1, 2]));
    session.run(&external("t", "PARQUET", &site.path("data").display().to_string())).await;
    session.run("CREATE CUBE c FROM t DIMENSIONS () MEASURES (SUM(n))").await;
    let same_size_and_time = || {
        let modified = fs::metadata(&first).unwrap().modified().unwrap();
        fs::write(&first, numbers([3, 4])).unwrap();
        fs::File::open(&first).unwrap().set_modified(modified).unwrap();
    };
    let changes: [(&dyn Fn(), _, _); 3] = [
        (&same_size_and_time, 7, "source"),
        (&|| drop(site.write("data/more/b.parquet", numbers([100]))), 107, "hybrid"),
        (&|| fs::remove_file(&first).unwrap(), 100, "cube"),
    ];
    session.run("BUILD CUBE c").await;
    for (change, sum, route) in changes {
        change();
        assert_eq!(sum_and_route(&session).await, format!("{sum} {route}"));
        session.run("BUILD CUBE c").await;
        assert_eq!(sum_and_route(&session).await, format!("{sum} cube"));
    }
}

#[tokio::test]
async fn a_damaged_cuboid_is_not_used() {
    let site = site();
    let gateway = site.gateway(&["query.cache.enabled=false"]);
    let session = gateway.session("ann").await;
    session
        .run_all(&[
            "CREATE TABLE t AS SELECT 5 AS n",
            "CREATE CUBE c FROM t DIMENSIONS () MEASURES (SUM(n))",
            "BUILD CUBE c",
        ])
        .await;
    let cuboid =
        site.files("home/warehouse/cubes").into_iter().find(|file| file.ends_with("cuboid-0-0.parquet"));
    fs::write(cuboid.unwrap(), "cut short").unwrap();
    assert_eq!(sum_and_route(&session).await, "5 source");
    assert_contains(session.run("SHOW CUBES").await, "cuboid-0-0.parquet is missing or damaged");
    session.run("BUILD CUBE c").await;
    assert_eq!(sum_and_route(&session).await, "5 cube");
}

#[tokio::test]
async fn a_damaged_or_newer_catalog_is_refused_and_left_alone() {
    let site = site();
    site.gateway(&[]).session("ann").await.run("CREATE TABLE t AS SELECT 5 AS n").await;
    let commit = site.files("home/warehouse/catalog").pop().unwrap();
    let (good, gateway) = (fs::read_to_string(&commit).unwrap(), site.gateway(&[]));
    for (bad, cause) in
        [(good[..good.len() / 2].to_owned(), "damaged"), (r#"{"format": 999}"#.to_owned(), "has format 999")]
    {
        fs::write(&commit, &bad).unwrap();
        let refused = Session::open(&gateway.address, "ann", Default::default()).await.err().unwrap().message;
        assert_contains(&refused, &commit.display().to_string());
        assert_contains(&refused, cause);
        assert_eq!(fs::read_to_string(&commit).unwrap(), bad);
    }
    fs::write(&commit, good).unwrap();
    assert_eq!(gateway.session("ann").await.run("SELECT n FROM t").await, "5");
}

#[tokio::test]
async fn csv_reads_the_same_however_it_was_saved() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let clean = "code,city,amount,day\n007,Köln,1.5,2024-01-31\n8,\"a \"\"b\"\"\nc\",,2024-02-01\n";
    let saved = [
        (clean.to_owned(), ""),
        (format!("\u{feff}{}", clean.trim_end()), ""),
        (clean.replace(',', ";").replace("1\n", "1\r\n"), ""),
        (clean.replace(',', "\t").replace("code", " CODE ").replace("1.5", " 1.5 "), ""),
        (format!("{}\n,,,\n", clean.replace("day\n", "day,,\n\n")), ""),
        (
            format!("Sales, by city\n{}", clean.replace(",,", ",N/A,")),
            "OPTIONS (skip_lines = 1, null_text = 'N/A')",
        ),
    ];
    for (text, options) in saved {
        session.run(&format!("{} {options}", external("t", "CSV", &site.write("sales.csv", &text)))).await;
        assert_eq!(
            session.run("DESCRIBE t").await,
            "code|string|\ncity|string|\namount|double|\nday|date|",
            "{text}"
        );
        assert_eq!(
            session.run("SELECT * FROM t").await,
            "007|Köln|1.5|2024-01-31\n8|a \"b\"\nc|NULL|2024-02-01",
            "{text}"
        );
        assert_eq!(session.run("SELECT COUNT(*) FROM t").await, "2");
        session.run("DROP TABLE t").await;
    }
}

#[tokio::test]
async fn csv_that_cannot_be_read_names_its_line() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let path = site.write("sales.csv", "amount,day\n");
    session.run(&external("t (amount INT, day DATE)", "CSV", &path)).await;
    let cases: [(&[u8], _); 8] = [
        (
            b"amount,day\r\n\r\n1,2024-01-01\r\n1.5,2024-01-01\r\n",
            ", line 4: column 'amount': '1.5' is not a valid int",
        ),
        (b"amount,day\n1,01/02/2024\n", ", line 2: column 'day': '01/02/2024' is not a valid date"),
        (
            b"amount,day\n1,2024-01-01 23:59\n",
            ", line 2: column 'day': '2024-01-01 23:59' is not a valid date",
        ),
        (b"amount,day\n1\n", ", line 2: expected 2 fields but found 1"),
        (b"amount,day\n1,\"2024-01-01\n2,2024-01-02\n", ", line 2: a quote is opened and never closed"),
        (b"amount,day,city\n1,2024-01-01,K\xf6ln\n", ", line 2: the text is not UTF-8"),
        (b"1,2024-01-01\n", ", line 1: the header has no column 'amount'"),
        (b"amount;day,x\n", ": its first row could be split at ',' or at ';'"),
    ];
    for (bytes, problem) in cases {
        site.write("sales.csv", bytes);
        assert_contains(session.fail("SELECT * FROM t").await.message, &format!("{path}{problem}"));
    }
}

#[tokio::test]
async fn csv_loses_no_column_or_value_in_silence() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let (first, second) = (
        site.write("sales/1.csv", "amount,town\n1e60,Bonn\n"),
        site.write("sales/2.csv", "amount,city\n1,Köln\n"),
    );
    let folder = site.path("sales").display().to_string();
    assert_contains(
        session.fail(&external("t", "CSV", &folder)).await.message,
        &format!("{second} has a column 'city' that {first} lacks"),
    );
    assert_contains(
        session.fail(&external("t (amount FLOAT)", "CSV", &first)).await.message,
        "'1e60' is not a valid float",
    );
}
