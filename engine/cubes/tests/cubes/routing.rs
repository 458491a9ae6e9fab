//! Which queries a cube answers, and why it refuses the others.

use cubegate_cubes::reason::{ColumnUse, Gap, Miss, Obstacle, Refusal};

use crate::site::{STAR, Site, name};

const INNER: &str = "sales JOIN stores ON store = id";
const LEFT: &str = "sales LEFT JOIN stores ON store = id";

async fn built(definition: &str) -> Site {
    Site::with(&[&STAR[..], &[&format!("CREATE CUBE c FROM {definition}"), "BUILD CUBE c"]].concat()).await
}

async fn assert_answers(site: &Site, sql: &str, expected: &str) {
    let (report, rows) = site.query(sql).await;
    assert_eq!((report.name(), &*rows), ("cube", expected), "{sql}: {:?}", report.misses);
}

async fn assert_refuses(site: &Site, sql: &str, refusal: Refusal) {
    let (report, _) = site.query(sql).await;
    assert_eq!(
        (report.name(), report.misses),
        ("source", vec![Miss::Refused { cube: name("c"), refusal }]),
        "{sql}"
    );
}

fn missing(usage: ColumnUse, column: &str) -> Refusal {
    Refusal::ColumnMissing { usage, column: column.to_owned(), is_table_index: false }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cuboid_rolls_up_to_fewer_dimensions() {
    let site = built("sales DIMENSIONS (store, product) MEASURES (SUM(quantity), COUNT(DISTINCT day))").await;
    assert_answers(&site, "SELECT store, SUM(quantity) FROM sales GROUP BY store", "1 5; 2 2; 3 8").await;
    assert_answers(&site, "SELECT COUNT(*), COUNT(DISTINCT day) FROM sales WHERE product = 'bee'", "2 2")
        .await;
    assert_answers(&site, "SELECT upper(product), MAX(store) FROM sales GROUP BY 1", "ANT 1; BEE 2; CAT 3")
        .await;
    assert_answers(&site, "SELECT DISTINCT store FROM (SELECT * FROM sales) s", "1; 2; 3").await;
    assert_answers(&site, "SELECT SUM(quantity) FROM sales WHERE store = 9", "NULL").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_names_what_the_cube_lacks() {
    let site = built("sales DIMENSIONS (store) MEASURES (SUM(quantity))").await;
    assert_refuses(
        &site,
        "SELECT COUNT(*) FROM sales GROUP BY product",
        missing(ColumnUse::Groups, "product"),
    )
    .await;
    assert_refuses(
        &site,
        "SELECT COUNT(*) FROM sales WHERE quantity > 1",
        missing(ColumnUse::Filters, "quantity"),
    )
    .await;
    let measure = Refusal::MeasureMissing("MAX(quantity)".to_owned());
    assert_refuses(&site, "SELECT MAX(quantity) FROM sales", measure).await;
    let outer = "SELECT COUNT(*) FROM stores LEFT JOIN sales ON store = id";
    assert_refuses(&site, outer, Refusal::FactOnOptionalSide(name("sales"))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_miss_says_why_no_cube_was_tried() {
    let site = built("sales DIMENSIONS (store) MEASURES (SUM(quantity))").await;
    for (sql, miss) in [
        ("SELECT product FROM sales", Miss::SingleRows(name("sales"))),
        ("SELECT COUNT(*) FROM stores", Miss::NoCube(vec![name("stores")])),
        ("SELECT COUNT(*) FROM (SELECT * FROM sales LIMIT 2) s", Miss::Obstacle(Obstacle::OrderOrLimit)),
    ] {
        assert_eq!(site.query(sql).await.0.misses, [miss], "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_inner_join_that_dropped_facts_cannot_be_left_out() {
    let site = built(&format!("{INNER} DIMENSIONS (region) MEASURES (SUM(quantity))")).await;
    assert_answers(
        &site,
        &format!("SELECT region, SUM(quantity) FROM {INNER} GROUP BY 1"),
        "north 5; south 2",
    )
    .await;
    let omitted =
        Refusal::JoinOmitted { table: name("stores"), is_joined_otherwise: false, has_multiplied: false };
    assert_refuses(&site, "SELECT SUM(quantity) FROM sales", omitted).await;
    assert_refuses(
        &site,
        &format!("SELECT SUM(quantity) FROM {LEFT}"),
        Refusal::LeftJoinOfInner(name("stores")),
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_left_join_answers_with_either_join_and_derives_columns_from_its_key() {
    let site = built(&format!("{LEFT} DIMENSIONS (store) MEASURES (SUM(quantity))")).await;
    assert_answers(&site, "SELECT SUM(quantity) FROM sales", "15").await;
    assert_answers(&site, &format!("SELECT SUM(quantity) FROM {INNER}"), "7").await;
    let by_region = format!("SELECT region, SUM(quantity) FROM {LEFT} GROUP BY 1");
    assert_answers(&site, &by_region, "NULL 8; north 5; south 2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_must_imply_the_filter_of_the_cube() {
    let site = built("sales WHERE store >= 2 DIMENSIONS (store) MEASURES (SUM(quantity))").await;
    assert_answers(&site, "SELECT SUM(quantity) FROM sales WHERE store IN (2, 3)", "10").await;
    let refusal = Refusal::FilterNotImplied("store >= 2".to_owned());
    assert_refuses(&site, "SELECT SUM(quantity) FROM sales WHERE store >= 1", refusal).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_month_gives_years_and_comparisons_between_months() {
    let site = built("sales DIMENSIONS (date_trunc('month', day) AS first) MEASURES (SUM(quantity))").await;
    assert_answers(&site, "SELECT year(day), SUM(quantity) FROM sales GROUP BY 1", "2024 15").await;
    assert_answers(&site, "SELECT SUM(quantity) FROM sales WHERE day < DATE '2024-02-01'", "3").await;
    let within = "SELECT SUM(quantity) FROM sales WHERE day < DATE '2024-02-02'";
    assert_refuses(&site, within, missing(ColumnUse::Filters, "day")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_are_not_built_come_from_the_source() {
    let site = built("sales DIMENSIONS (store) MEASURES (SUM(quantity), COUNT(DISTINCT product))").await;
    site.run("INSERT INTO sales VALUES (1, 'dog', 16, '2024-03-01'), (1, 'ant', 32, '2024-03-01')").await;
    let (report, rows) =
        site.query("SELECT SUM(quantity), COUNT(DISTINCT product) FROM sales WHERE store = 1").await;
    assert_eq!((report.name(), &*rows), ("hybrid", "53 3"));
    assert_eq!(report.misses, [Miss::Partly { cube: name("c"), gap: Gap::UnbuiltRows(name("sales")) }]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_smallest_cube_answers() {
    let site = built("sales DIMENSIONS (store, product, day) MEASURES (SUM(quantity))").await;
    site.run("CREATE CUBE small FROM sales DIMENSIONS (store) MEASURES (SUM(quantity))").await;
    let sql = "SELECT store, SUM(quantity) FROM sales GROUP BY store";
    let (report, _) = site.query(sql).await;
    assert_eq!(
        report.passed_over,
        [Miss::Refused { cube: name("small"), refusal: Refusal::NotBuilt(name("small")) }]
    );
    site.run("BUILD CUBE small").await;
    assert_eq!(site.query(sql).await.0.hits[0].cube, name("small"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_date_beyond_the_calendar_fails_no_query_that_leaves_it_out() {
    let site = Site::with(&[
        "CREATE TABLE facts (k INT, kept INT, d DATE, t TIMESTAMP)",
        "CREATE TABLE lookup (id INT, opened DATE)",
        "INSERT INTO facts VALUES (1, 1, '2024-01-01', '2024-01-02 00:00:00')",
        "INSERT INTO facts SELECT 9, 0, date_add(DATE '2024-01-01', 200000000), NULL",
        "INSERT INTO lookup SELECT k, d FROM facts",
        "CREATE CUBE a FROM facts DIMENSIONS (k, d, t) CUBOIDS (BASE)",
        "CREATE CUBE b FROM facts JOIN lookup ON k = id WHERE kept = 1 DIMENSIONS (k) CUBOIDS (BASE)",
        "BUILD CUBE a",
        "BUILD CUBE b",
    ])
    .await;
    assert_answers(&site, "SELECT COUNT(*) FROM facts WHERE k < 9 AND d < t", "1").await;
    let joined = "SELECT COUNT(*) FROM facts JOIN lookup ON k = id WHERE kept = 1";
    assert_answers(&site, &format!("{joined} AND year(opened) = 2024"), "1").await;
    // The parts are DuckDB's.
    assert_answers(
        &site,
        "SELECT year(d), month(d), day(d) FROM facts WHERE k = 9 GROUP BY d",
        "549605 5 27",
    )
    .await;
}
