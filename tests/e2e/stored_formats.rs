//! Warehouses that earlier versions wrote must open whole, and take further writes.

use std::process::Command;

use crate::site;

#[tokio::test]
async fn format_1() {
    let site = site();
    let fixture = cubegate_tests::test_file("fixtures/format-1");
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(site.path("old")).status().unwrap().success());
    let gateway =
        site.gateway(&[&format!("warehouse={}", site.path("old").display()), "query.cache.enabled=false"]);
    let session = gateway.session("ann").await;
    session.run("USE shop").await;
    assert_eq!(session.run("SHOW TABLES").await, "flat\nlater\nsales\nstores\ntowns\nvisits");
    assert_eq!(
        session.run("SELECT cube_name, status, owner FROM system.cubes").await,
        "people|partial|ann\ntotals|ready|ann\nunbuilt|unbuilt|ann"
    );
    assert_eq!(
        session.run("SELECT * FROM stores ORDER BY id").await,
        "1|Köln|[\"old\"]|2020-01-02 03:04:05.500\n2|NULL|NULL|NULL"
    );

    let totals = "SELECT COUNT(*), SUM(quantity), AVG(price), SUM(ratio), SUM(store), MIN(day) FROM sales";
    for routing in ["off", "require"] {
        session.run(&format!("SET cube.routing = {routing}")).await;
        assert_eq!(session.run(totals).await, "4|15|4.583333|4.0|7|2024-01-01");
        assert_eq!(
            session.run("SELECT city, SUM(quantity) FROM flat GROUP BY 1 ORDER BY 1").await,
            "NULL|12\nKöln|3"
        );
        assert_eq!(
            session.run("SELECT COUNT(*) FROM sales WHERE quantity > 1 AND day = '2024-01-02'").await,
            "1"
        );
    }
    assert_eq!(
        session.run("SELECT cube_name, state FROM system.jobs").await,
        "totals|finished\npeople|finished"
    );

    // The states must merge with those that are made today, from the rows that were not built.
    let people = "SELECT COUNT(DISTINCT name), COUNT(DISTINCT n), COUNT(DISTINCT name, store), APPROX_COUNT_DISTINCT(name), \
        PERCENTILE_APPROX(n, 0.5), round(VAR_POP(n), 3), sort_array(COLLECT_SET(n)), MAX(n), COUNT(city) \
        FROM visits LEFT JOIN towns ON store = id";
    let route = "SELECT route FROM system.queries ORDER BY started DESC LIMIT 1";
    for (before, taken) in [
        ("SET cube.routing = off", "source"),
        ("SET cube.routing = auto", "hybrid"),
        ("BUILD CUBE people", "cube"),
        ("MERGE CUBE people", "cube"),
    ] {
        session.run(before).await;
        assert_eq!(session.run(people).await, "5|7|6|5|8.0|450.98|[1,2,4,8,16,32,64]|64|4");
        assert_eq!(session.run(route).await, taken);
    }
    assert_eq!(
        session.run("SELECT SUM(n), MAX(remark) FROM visits WHERE day >= '2024-01-01'").await,
        "116|late"
    );

    session
        .run_all(&[
            "SET cube.routing = require",
            "INSERT INTO sales (quantity) VALUES (16)",
            "BUILD CUBE totals",
        ])
        .await;
    assert_eq!(session.run("SELECT SUM(quantity) FROM sales").await, "31");
}

#[tokio::test]
async fn format_2() {
    let site = site();
    let fixture = cubegate_tests::test_file("fixtures/format-2");
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(site.path("old")).status().unwrap().success());
    let gateway =
        site.gateway(&[&format!("warehouse={}", site.path("old").display()), "job.engine.enabled=false"]);
    let session = gateway.session("ann").await;
    session.run_all(&["USE web", "SET stream.tail.enabled = false"]).await;
    assert_eq!(session.run("SHOW TABLES").await, "clicks\nclicks_rejected\nprices\nvisits");
    assert_eq!(session.run("SELECT status, source_rows FROM system.segments").await, "READY|2\nACTIVE|1");
    for (routing, taken) in [("off", "source"), ("auto", "hybrid")] {
        session.run(&format!("SET cube.routing = {routing}")).await;
        assert_eq!(session.run("SELECT page, SUM(n) FROM clicks GROUP BY 1 ORDER BY 1").await, "a|5\nb|2");
        assert_eq!(
            session.run("SELECT route FROM system.queries ORDER BY started DESC LIMIT 1").await,
            taken
        );
    }
    assert_eq!(session.run("SELECT kafka_offset, event FROM clicks_rejected").await, "2|oops");
    for (statement, kept) in [
        (
            "SHOW CONNECTIONS",
            "events|KAFKA|OPTIONS (brokers = '127.0.0.1:1')\nshop|MYSQL|OPTIONS (host = '127.0.0.1', password = '***'",
        ),
        ("SHOW GRANTS ON CONNECTION shop", "GRANT USAGE ON CONNECTION shop TO GROUP 'analysts'"),
        (
            "SHOW CREATE TABLE shop.orders",
            "FROM CONNECTION shop OPTIONS (database = 'shop', table = 'Orders')",
        ),
        (
            "SHOW CREATE TABLE prices",
            "encoding = 'windows-1252', decimal_comma = 'true', date_format = 'dd.MM.yyyy')",
        ),
        ("SHOW CREATE TABLE visits", "TEXTFILE OPTIONS (delimiter = '|', item_delimiter = ',')"),
    ] {
        cubegate_tests::assert_contains(session.run(statement).await, kept);
    }
    session.run_all(&["ALTER STREAM clicks SET OPTIONS (grace = '1m')", "REFRESH CUBE traffic"]).await;
    assert_eq!(session.run("SELECT SUM(n) FROM clicks").await, "7");
}

#[tokio::test]
async fn format_3() {
    let site = site();
    let fixture = cubegate_tests::test_file("fixtures/format-3");
    assert!(Command::new("cp").arg("-R").arg(fixture).arg(site.path("old")).status().unwrap().success());
    let gateway =
        site.gateway(&[&format!("warehouse={}", site.path("old").display()), "query.cache.enabled=false"]);
    let session = gateway.session("ann").await;
    let with_status =
        |status| format!("SELECT cube_name FROM system.cubes WHERE status = '{status}' ORDER BY 1");
    assert_eq!(session.run(&with_status("ready")).await, "later\nplain\nsame_view");
    let stale = session.run(&with_status("stale")).await;
    assert_eq!(stale, "by_filter\nby_measure\nby_text\nby_view\nswapped");

    let answers = [
        ("SELECT MAX(CAST(written AS DATE)) FROM trips", "2024-03-01"),
        ("SELECT SUM(CAST(arrived - began AS BIGINT)) FROM trips", "264600"),
        ("SELECT COUNT(*) FROM trips WHERE arrived - began > INTERVAL '1' DAY", "1"),
        ("SELECT SUM(hours) FROM trips JOIN lengths ON id = trip", "1"),
        ("SELECT SUM(q) FROM pairs", "20"),
    ];
    for (query, answer) in answers {
        assert_eq!(session.run(query).await, answer);
    }
    for cube in stale.lines() {
        session.run(&format!("BUILD CUBE {cube}")).await;
    }
    session.run("SET cube.routing = require").await;
    for (query, answer) in answers {
        assert_eq!(session.run(query).await, answer);
    }
}
