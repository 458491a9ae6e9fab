//! The life of a statement: pages, cancels, timeouts, failures and limits.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use cubegate_protocol::{Backend, ErrorKind, Fetch, State, Statement};
use cubegate_tests::{Rows, assert_contains, wait_until};

use crate::{ENDLESS, site};

const LONG: Duration = Duration::from_secs(120);

#[tokio::test]
async fn pages_hold_every_row_once_and_can_be_rewound() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let operation =
        session.start("SELECT value FROM generate_series(1, 100000) ORDER BY value DESC").await.unwrap();
    let mut seen = Vec::new();
    loop {
        let page = session.fetch(operation, 777).await.unwrap();
        let before = seen.len();
        seen.extend(
            page.batches
                .iter()
                .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()),
        );
        assert!(seen.len() - before <= 777 && (page.last || seen.len() > before));
        if page.last {
            break;
        }
    }
    assert_eq!(seen, Vec::from_iter((1..=100_000).rev()));
    let again = session
        .client
        .fetch(&session.user, operation, Fetch { rewind: true, ..Fetch::next(2) })
        .await
        .unwrap();
    assert_eq!(Rows::of(&again).unwrap().cells, [["100000"], ["99999"]]);
}

#[tokio::test]
async fn an_endless_result_streams() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let sql =
        "SELECT repeat('x', 1000 + CAST(value % 2 AS INT)) FROM generate_series(1, 9000000000000000000)";
    let operation = session.start(sql).await.unwrap();
    for _ in 0..8 {
        let rows: usize = session
            .fetch(operation, usize::MAX)
            .await
            .unwrap()
            .batches
            .iter()
            .map(RecordBatch::num_rows)
            .sum();
        assert!((1..5000).contains(&rows), "a page of {rows} KB");
    }
    let rewound =
        session.client.fetch(&session.user, operation, Fetch { rewind: true, ..Fetch::next(1) }).await;
    assert_contains(rewound.unwrap_err().message, "cannot be rewound after 16 MiB");
}

#[tokio::test]
async fn a_failure_after_the_first_rows_is_not_an_end() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let operation =
        session.start("SELECT 1 / (value - 900000) FROM generate_series(1, 1000000)").await.unwrap();
    assert!(!session.fetch(operation, 10).await.unwrap().last);
    assert_eq!(session.finish(operation).await.unwrap_err().message, "division by zero");
}

#[tokio::test]
async fn cancel_and_timeout_stop_a_statement() {
    let site = site();
    let (gateway, capped) = (site.gateway(&[]), site.engine(&["operation.query.timeout=200ms"]));
    let session = gateway.session("ann").await;
    let operation = session.start(ENDLESS).await.unwrap();
    assert_eq!(
        session.client.status(&session.user, operation, Duration::from_millis(50)).await.unwrap().state,
        State::Running
    );
    session.client.cancel(&session.user, operation).await.unwrap();
    assert_eq!(session.finish(operation).await.unwrap_err().kind, ErrorKind::Canceled);

    let limited = |timeout| Statement { timeout: Some(timeout), ..ENDLESS.into() };
    assert_eq!(
        session.try_run(limited(Duration::from_millis(200))).await.unwrap_err().kind,
        ErrorKind::TimedOut
    );
    let beyond_the_cap = capped.session("ann").await.try_run(limited(LONG * 100)).await;
    assert_eq!(beyond_the_cap.unwrap_err().message, "the statement timed out after 200ms");
}

#[tokio::test]
async fn a_canceled_write_leaves_nothing() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    session.run("CREATE TABLE t AS SELECT 1 AS a").await;
    let before = site.files("home/warehouse");
    let operation = session
        .start("INSERT OVERWRITE t SELECT value FROM generate_series(1, 9000000000000000000)")
        .await
        .unwrap();
    wait_until("it writes", async || site.files("home/warehouse") != before).await;
    session.client.cancel(&session.user, operation).await.unwrap();
    wait_until("it has cleaned up", async || site.files("home/warehouse") == before).await;
    assert_eq!(session.run("SELECT a FROM t").await, "1");
}

#[tokio::test]
#[cfg(debug_assertions)]
async fn a_panic_fails_one_operation() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let (engine, waiting) = (
        session.engine_pid().await,
        session.start("SELECT * FROM generate_series(1, 100000)").await.unwrap(),
    );
    // In the statement's own task, and in one that DataFusion spawns.
    for sql in [
        "SELECT debug_panic()",
        "SELECT value % 9, SUM(debug_panic()) FROM generate_series(1, 100000) GROUP BY 1",
    ] {
        let error = session.fail(sql).await;
        assert_eq!(error.kind, ErrorKind::Internal);
        assert_contains(error.message, "debug_panic() was called");
    }
    assert_eq!(session.finish(waiting).await.unwrap().cells.len(), 100_000);
    assert_eq!(session.engine_pid().await, engine);
}

#[tokio::test]
async fn work_beyond_the_memory_limit_spills() {
    let site = site();
    let gateway = site.gateway(&["engine.memory=32MB"]);
    let session = gateway.session("ann").await;
    let make = "CREATE TABLE t AS SELECT value AS n, lpad(CAST(value * 7 % 300007 AS STRING), 150, '0') AS text FROM generate_series(1, 150000)";
    session.run(make).await;
    let plan = session.run("EXPLAIN ANALYZE SELECT * FROM t ORDER BY text").await;
    assert!(plan.split("spill_count=").skip(1).any(|count| !count.starts_with('0')), "{plan}");
    assert_eq!(
        session
            .run("SELECT COUNT(*), MAX(n) FROM (SELECT text, SUM(n) AS n FROM t GROUP BY text) AS g")
            .await,
        "150000|150000"
    );
    assert_eq!(
        session.run("SELECT COUNT(*) FROM t a JOIN t b ON a.text = b.text WHERE a.n = b.n").await,
        "150000"
    );
    session.run_all(&["CREATE CUBE c FROM t DIMENSIONS (text) MEASURES (SUM(n))", "BUILD CUBE c"]).await;
    assert_eq!(session.run("SELECT row_count FROM system.cuboids").await, "150000");

    let error = session.fail("SELECT length(string_agg(text, ',')) FROM t").await;
    assert_contains(error.message, "needs more memory than engine.memory allows");
    assert_eq!(session.run("SELECT COUNT(*) FROM t").await, "150000");
}

#[tokio::test]
async fn cuboids_that_spill_are_still_whole() {
    let site = site();
    let gateway = site.gateway(&["engine.memory=32MB"]);
    let session = gateway.session("ann").await;
    let rows = "SELECT NULLIF(value % 499, 7) AS a, CAST(value % 401 AS STRING) AS b, value AS n, \
                lpad(CAST(value AS STRING), 20, '.') AS text FROM generate_series(1, 450000)";
    let cube = "CREATE CUBE c FROM t DIMENSIONS (a, b) MEASURES (AVG(n), MIN(text))";
    session.run_all(&[&format!("CREATE TABLE t AS {rows}"), cube]).await;
    let build = session.start("BUILD CUBE c").await.unwrap();
    session.client.status(&session.user, build, LONG).await.unwrap();
    let log = session.client.fetch_log(&session.user, build, Fetch::next(100)).await;
    assert_contains(log.unwrap().join("\n"), &format!("{} rows, after ", 499 * 401));
    let query = "SELECT a, COUNT(*), AVG(n), MIN(text) FROM t WHERE b LIKE '%1' GROUP BY a ORDER BY a";
    session.run("SET cube.routing = require").await;
    let from_cube = session.run(query).await;
    session.run("SET cube.routing = off").await;
    assert_eq!(from_cube, session.run(query).await);
}

#[tokio::test]
async fn a_build_reports_its_steps_and_explain_its_route() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    let cube = "CREATE CUBE c FROM t DIMENSIONS (a, b) CUBOIDS ((a), BASE)";
    session
        .run_all(&[
            "CREATE TABLE t AS SELECT value % 2 AS a, value % 3 AS b, value AS n FROM generate_series(1, 60)",
            cube,
        ])
        .await;
    let build = session.start("BUILD CUBE c").await.unwrap();
    let progress = session.client.status(&session.user, build, LONG).await.unwrap().progress.unwrap();
    assert_eq!((progress.done, progress.total), (1000, 1000));
    let log = session.client.fetch_log(&session.user, build, Fetch::next(100)).await.unwrap().join("\n");
    for step in [
        "Step 1: survey 1 new files",
        "Step 2: build the rows\n  60 fact rows\n  (a, b) from the source: 6 rows",
        "(a) from (a, b): 2 rows",
    ] {
        assert_contains(&log, step);
    }
    let explained = session.run("EXPLAIN SELECT a, COUNT(*) FROM t GROUP BY a").await;
    assert_contains(explained, "route: cube\ncube default.c: cuboid (a), 2 rows\n  segment ");
    let explained = session.run("EXPLAIN SELECT SUM(n) FROM t").await;
    assert_contains(explained, "route: source\nnot used: cube default.c: it has no measure for SUM(n)\n");
}

#[tokio::test]
async fn statements_can_be_described_and_take_parameters() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    session.run("CREATE TABLE t (n INT, text STRING)").await;
    let values: [(_, ArrayRef); 2] =
        [("", Arc::new(Int32Array::from(vec![7]))), ("", Arc::new(StringArray::from(vec!["'); --"])))];
    let insert = Statement {
        parameters: RecordBatch::try_from_iter(values).ok(),
        .."INSERT INTO t VALUES (?, ?)".into()
    };
    session.try_run(Statement { describe_only: true, ..insert.clone() }).await.unwrap();
    let status =
        session.client.status(&session.user, session.start(insert).await.unwrap(), LONG).await.unwrap();
    assert_eq!((status.affected_rows, status.has_result), (Some(1), false));
    assert_eq!(session.run("SELECT * FROM t").await, "7|'); --");

    let query =
        Statement { describe_only: true, .."SELECT n AS Number, n + 1, text FROM t WHERE n = ?".into() };
    let Rows { schema, cells } = session.try_run(query).await.unwrap();
    assert_eq!(
        (Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())), cells.len()),
        (vec!["Number", "n + 1", "text"], 0)
    );

    session.run_all(&["SET cube.routing = off", "USE system"]).await;
    assert_eq!(gateway.session("ann").await.run("SET cube.routing").await, "cube.routing|auto");
    session.client.reset_session(&session.user, session.handle).await.unwrap();
    assert_eq!(session.run("SELECT current_database()").await, "default");
}

#[tokio::test]
async fn large_statements_work_and_huge_ones_name_their_limit() {
    let site = site();
    let gateway = site.gateway(&[]);
    let session = gateway.session("ann").await;
    session.run("CREATE TABLE t AS SELECT 1 AS a").await;
    let repeated =
        |count, separator, item: fn(usize) -> String| Vec::from_iter((0..count).map(item)).join(separator);
    let nested = |depth: usize| format!("SELECT {}a{} FROM t", "(".repeat(depth), ")".repeat(depth));
    let sum = |terms| format!("SELECT {} FROM t", repeated(terms, " + ", |_| "a".to_owned()));
    let union = |selects| {
        format!("SELECT COUNT(*) FROM ({}) AS u", repeated(selects, " UNION ALL ", |n| format!("SELECT {n}")))
    };
    assert_eq!(session.run(&nested(150)).await, "1");
    assert_eq!(session.run(&sum(100)).await, "100");
    assert_eq!(session.run(&union(100)).await, "100");
    assert_eq!(
        session
            .run(&format!("SELECT a FROM t WHERE a IN ({})", repeated(5000, ",", |n| n.to_string())))
            .await,
        "1"
    );
    assert_eq!(
        session
            .run(&format!("SELECT a FROM t WHERE {}", repeated(200, " OR ", |n| format!("a = {n}"))))
            .await,
        "1"
    );
    for (sql, limit) in [
        (nested(100_000), "nested more than 200 levels"),
        (sum(50_000), "chains more than 2000 operators"),
        (sum(200_000), "the limit is 200000"),
        (union(5000), "more than 2000 tables and SELECTs"),
        (format!("SELECT 1 AS n ORDER BY {}n", "n, ".repeat(2000)), "more than 2000 keys in one ORDER BY"),
        (format!("SELECT 1 AS n GROUP BY {}n", "n, ".repeat(2000)), "more than 2000 keys in one GROUP BY"),
        (format!("SELECT {}1", "1, ".repeat(10_000)), "more than 10000 items in one SELECT"),
        (
            format!(
                "SELECT {}",
                Vec::from_iter((0..=200).map(|n| format!("rank() OVER (ORDER BY {n})"))).join(", ")
            ),
            "more than 200 different windows",
        ),
        (format!("SELECT '{}'", "x".repeat(17 << 20)), "the limit is 16777216"),
    ] {
        assert_contains(session.try_run(sql.as_str()).await.unwrap_err().message, limit);
    }
}
