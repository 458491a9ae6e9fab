//! What the rules do to a plan. DataFusion's own planner makes the plans here, since ours is a layer above.

use std::sync::Arc;

use cubegate_optimizer::rules::{Effort, finalize, optimize, physical_rules};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::datasource::MemTable;
use datafusion::optimizer::OptimizerContext;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionContext;

/// The steps of the optimized plan from the top down, with `>` between them.
async fn steps(effort: Effort, sql: &str) -> String {
    let session = SessionContext::new();
    for table in ["a", "b", "c"] {
        let columns =
            [("k", DataType::Int64), ("n", DataType::Int64), ("s", DataType::Utf8), ("f", DataType::Float64)];
        let fields = columns.map(|(name, data_type)| Field::new(format!("{table}{name}"), data_type, true));
        let rows = MemTable::try_new(Arc::new(Schema::new(fields.to_vec())), vec![Vec::new()]).unwrap();
        session.register_table(table, Arc::new(rows)).unwrap();
    }
    let state = session.state();
    let plan = state.create_logical_plan(sql).await.unwrap();
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| ()).unwrap();
    let plan = finalize(optimize(plan, effort, &OptimizerContext::new()).unwrap()).unwrap();
    Vec::from_iter(plan.display_indent().to_string().lines().map(str::trim)).join(" > ")
}

/// Asserts that the plan has these parts, from the top down.
async fn assert_plan(sql: &str, parts: &[&str]) {
    let plan = steps(Effort::Full, sql).await;
    parts.iter().fold(&plan[..], |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no {part} in {plan}")).1
    });
}

#[tokio::test]
async fn a_condition_moves_below_a_join_and_an_equality_becomes_its_key() {
    let sql = "SELECT an FROM a, b WHERE ak = bk AND bn > 5";
    assert_plan(sql, &["Inner Join: a.ak = b.bk", "TableScan: a", "Filter: b.bn > Int64(5)", "TableScan: b"])
        .await;
    assert!(steps(Effort::None, sql).await.contains("Cross Join"));
}

#[tokio::test]
async fn a_condition_that_can_fail_stays_above_a_join_that_drops_rows() {
    assert_plan("SELECT an FROM a, b WHERE ak = bk AND 10 / bn > 1", &["Int64(10) / b.bn", "TableScan: a"])
        .await;
    assert_plan("SELECT an FROM a, b WHERE ak = bk AND bn / 10 > 1", &["TableScan: a", "b.bn / Int64(10)"])
        .await;
}

#[tokio::test]
async fn a_condition_on_one_key_holds_for_the_other() {
    assert_plan("SELECT an FROM a JOIN b ON ak = bk WHERE ak > 5", &["a.ak > Int64(5)", "b.bk > Int64(5)"])
        .await;
}

#[tokio::test]
async fn a_left_join_becomes_inner_only_if_no_padded_row_can_pass() {
    assert_plan("SELECT an FROM a LEFT JOIN b ON ak = bk WHERE bn > 5", &["Inner Join"]).await;
    assert_plan("SELECT an FROM a LEFT JOIN b ON ak = bk WHERE bn IS NULL", &["IS NULL", "Left Join"]).await;
}

#[tokio::test]
async fn joins_are_ordered_so_that_none_is_a_product() {
    let plan = steps(Effort::Full, "SELECT an FROM a, b, c WHERE ak = ck AND bk = cn").await;
    assert!(plan.matches("Inner Join").count() == 2 && !plan.contains("Cross Join"), "{plan}");
}

#[tokio::test]
async fn subqueries_become_joins() {
    assert_plan("SELECT an FROM a WHERE EXISTS (SELECT 1 FROM b WHERE bk = ak)", &["LeftSemi Join"]).await;
    assert_plan("SELECT an FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE bk = ak)", &["LeftAnti Join"])
        .await;
    assert_plan("SELECT (SELECT MAX(bn) FROM b WHERE bk = ak) FROM a", &["Left Join", "Aggregate"]).await;
}

#[tokio::test]
async fn distinct_is_a_grouping() {
    assert_plan("SELECT DISTINCT an FROM a", &["Aggregate: groupBy=[[a.an]]"]).await;
}

#[tokio::test]
async fn floats_are_compared_in_one_form_at_every_effort() {
    assert!(steps(Effort::None, "SELECT an FROM a JOIN b ON af = bf").await.contains("comparable(a.af)"));
}

#[tokio::test]
async fn limits_and_columns_reach_the_scan() {
    assert_plan("SELECT an + 1 FROM a LIMIT 3", &["TableScan: a projection=[an], fetch=3"]).await;
}

/// A release of DataFusion that adds, drops or moves a rule must not go unnoticed.
#[test]
fn the_list_has_all_of_datafusions_physical_rules_in_their_order() {
    let (ours, theirs) = (physical_rules(Effort::Full), PhysicalOptimizer::new().rules);
    let ours = ours.iter().map(|rule| rule.name()).filter(|name| *name != "ForgetAbovePadding");
    assert_eq!(Vec::from_iter(ours), Vec::from_iter(theirs.iter().map(|rule| rule.name())));
}
