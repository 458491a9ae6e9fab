//! Which changes to its tables make a segment invalid.

use cubegate_cubes::reason::{CubeStatus, Invalidation, Verdict};

use crate::site::{STAR, Site, name};

const CUBE: &str = "CREATE CUBE c FROM sales JOIN stores ON store = id
    DIMENSIONS (region, day) MEASURES (SUM(quantity)) PARTITION BY day";
const TOTAL: &str = "SELECT SUM(quantity) FROM sales JOIN stores ON store = id";

async fn built() -> Site {
    Site::with(&[&STAR[..], &[CUBE, "BUILD CUBE c"]].concat()).await
}

/// The verdicts on January and on February.
fn verdicts(site: &Site) -> Vec<Verdict> {
    let mut segments = site.validity("c").segments;
    segments.sort_by(|one, other| one.slots.cmp(&other.slots));
    segments.into_iter().map(|checked| checked.verdict).collect()
}

fn status(site: &Site) -> CubeStatus {
    site.validity("c").status(site.now).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn new_facts_leave_the_segments_valid() {
    let site = Site::with(&[&STAR[..], &[CUBE]].concat()).await;
    assert_eq!(status(&site), CubeStatus::Unbuilt);
    site.run("BUILD CUBE c").await;
    assert_eq!(status(&site), CubeStatus::Worst(Verdict::Ready));
    site.run("INSERT INTO sales VALUES (1, 'ant', 16, '2024-01-06')").await;
    assert_eq!(verdicts(&site), [Verdict::Ready, Verdict::Ready]);
    assert_eq!(status(&site), CubeStatus::Partial(name("sales")));
}

#[tokio::test(flavor = "multi_thread")]
async fn replaced_facts_make_their_segments_stale() {
    let site = built().await;
    site.run("INSERT OVERWRITE TABLE sales VALUES (1, 'ant', 16, '2024-01-06')").await;
    let stale = Verdict::Stale(Invalidation::TableChanged(name("sales")));
    assert_eq!(verdicts(&site), [stale.clone(), stale]);
    assert_eq!(site.query(TOTAL).await.1, "16");
    site.run("BUILD CUBE c").await;
    assert_eq!(verdicts(&site), [Verdict::Ready]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_is_compared_by_its_rows() {
    let site = built().await;
    site.run("INSERT OVERWRITE TABLE stores VALUES (2, 'south'), (1, 'north'), (9, 'west')").await;
    assert_eq!(verdicts(&site), [Verdict::Ready, Verdict::Ready]);
    site.run("INSERT OVERWRITE TABLE stores VALUES (1, 'north'), (2, 'east')").await;
    let stale = Verdict::Stale(Invalidation::TableChanged(name("stores")));
    assert_eq!(verdicts(&site), [stale.clone(), stale]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_key_invalidates_the_segments_whose_facts_lacked_it() {
    let site = built().await;
    site.run("INSERT INTO stores VALUES (3, 'west')").await;
    assert_eq!(
        verdicts(&site),
        [Verdict::Ready, Verdict::Stale(Invalidation::LookupGainedKey(name("stores")))]
    );
    let (report, rows) = site.query(TOTAL).await;
    assert_eq!((report.name(), &*rows), ("hybrid", "15"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_file_is_damage() {
    let site = built().await;
    let validity = site.validity("c");
    let file = &validity.segments[0].manifest.as_ref().unwrap().cuboids[0].files[0];
    std::fs::remove_file(site.store.warehouse.path(&file.path)).unwrap();
    assert!(matches!(status(&site), CubeStatus::Worst(Verdict::Damaged(_))));
    assert_eq!(site.query(TOTAL).await.1, "7");
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_counts_from_the_newest_rows_but_not_from_the_future() {
    let site = Site::with(
        &[&STAR[..], &[&format!("{CUBE} OPTIONS (retention = '1 MONTH')"), "BUILD CUBE c"]].concat(),
    )
    .await;
    let horizon =
        |now: &str| site.validity("c").horizon(now.parse().unwrap()).unwrap().unwrap().date().to_string();
    assert_eq!(horizon("2030-01-01T00:00:00Z"), "2024-01-01");
    assert_eq!(horizon("2024-01-15T00:00:00Z"), "2023-12-01");
}
