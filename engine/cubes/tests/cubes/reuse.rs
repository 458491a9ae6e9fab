//! A query that comes again with other literals reuses its plan.

use cubegate_exec::mode::RunMode;
use cubegate_planner::plan::{PlanCache, Planner};
use cubegate_syntax::grammar::parse_query;

use crate::site::{STAR, Site, rows_of};

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_is_reused_from_the_third_time_until_the_catalog_changes() {
    let site = Site::with(&STAR).await;
    let cache = PlanCache::new(256 << 20);
    let ask = async |store: i32| {
        let (context, sql) =
            (site.context(), format!("SELECT SUM(quantity) FROM sales WHERE store = {store}"));
        let query = parse_query(&sql, &context.view.sql_setting).unwrap();
        let plan = Planner::new(&context.view).plan_or_reuse(&query, sql.len(), &cache).unwrap();
        let is_reused = context.view.notes.log_lines(0, 9).iter().any(|line| line.starts_with("Reusing"));
        (is_reused, rows_of(&context, plan, RunMode::Serial).await)
    };
    assert_eq!(ask(1).await, (false, "5".to_owned()));
    assert_eq!(ask(2).await, (false, "2".to_owned()));
    assert_eq!(ask(3).await, (true, "8".to_owned()));
    site.run("INSERT INTO sales VALUES (3, 'ant', 16, '2024-03-01')").await;
    assert_eq!(ask(3).await, (false, "24".to_owned()));
}
