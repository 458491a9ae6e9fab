//! Runs the sqllogictest files of `tests/sql`, each on its own gateway and warehouse.
//!
//! A query that opens with `/* cube */`, `/* hybrid */` or `/* source */` must take that route, and must
//! give the same columns and rows, or the same error, with routing off. Text after a colon, as in
//! `/* source: not a dimension */`, must be in the cuboid's name or in the reason.

use std::time::Duration;

use async_trait::async_trait;
use cubegate_protocol::{Backend, Error, Statement};
use cubegate_tests::{Rows, Session, assert_contains, test_file};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner, strict_column_validator};

struct Database(Session);

impl Database {
    async fn check_route(&self, sql: &str, expected: &str, routed: &Result<Rows, Error>) {
        let (route, detail) = expected.split_once(": ").unwrap_or((expected, ""));
        let taken = self
            .0
            .run("SELECT route, cuboid, reason FROM system.queries ORDER BY started DESC LIMIT 1")
            .await;
        assert!(taken.starts_with(route), "{sql}\ntook the route {taken}");
        assert_contains(taken, detail);
        let unrouted =
            Statement { settings: [("cube.routing".to_owned(), "off".to_owned())].into(), ..sql.into() };
        let comparable = |outcome: &Result<Rows, Error>| {
            let mut outcome =
                outcome.as_ref().map(|rows| (rows.schema.clone(), rows.cells.clone())).map_err(Clone::clone);
            outcome.iter_mut().for_each(|(_, cells)| cells.sort());
            outcome
        };
        assert_eq!(
            comparable(routed),
            comparable(&self.0.try_run(unrouted).await),
            "{sql}\ndiffers with routing off"
        );
    }
}

#[async_trait]
impl AsyncDB for Database {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let mut affected_rows = None;
        let outcome = async {
            let (Session { client, user, .. }, operation) = (&self.0, self.0.start(sql).await?);
            affected_rows = client.status(user, operation, Duration::from_secs(60)).await?.affected_rows;
            self.0.finish(operation).await
        };
        let outcome = outcome.await;
        if let Some((route, _)) = sql.strip_prefix("/* ").and_then(|rest| rest.split_once(" */")) {
            self.check_route(sql, route, &outcome).await;
        }
        let Rows { schema, mut cells } = outcome?;
        cells
            .iter_mut()
            .flatten()
            .filter(|cell| cell.is_empty())
            .for_each(|cell| *cell = "(empty)".to_owned());
        if let [row] = cells.as_slice()
            && let [text] = row.as_slice()
        {
            cells = text.lines().map(|line| vec![line.to_owned()]).collect();
        }
        let types = Vec::from_iter(schema.fields().iter().map(|field| match field.data_type() {
            whole if whole.is_integer() => DefaultColumnType::Integer,
            number if number.is_numeric() => DefaultColumnType::FloatingPoint,
            _ => DefaultColumnType::Text,
        }));
        Ok(match types.is_empty() {
            true => DBOutput::StatementComplete(affected_rows.unwrap_or(0)),
            false => DBOutput::Rows { types, rows: cells },
        })
    }

    async fn shutdown(&mut self) {}
}

async fn run_file(name: &str) {
    let (site, path) = (crate::site(), test_file("sql").join(format!("{name}.slt")));
    let gateway = site.gateway(&["query.cache.enabled=false"]);
    let mut runner = Runner::new(|| async { Ok(Database(gateway.session("tester").await)) });
    runner.with_column_validator(strict_column_validator);
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        use sqllogictest::{default_normalizer, default_validator};
        return runner
            .update_test_file(path, " ", default_validator, default_normalizer, strict_column_validator)
            .await
            .unwrap();
    }
    runner.run_file_async(path).await.unwrap_or_else(|error| panic!("{error}"));
    // A second plan would hide that a rule has failed.
    for log in site.files("home/logs") {
        let log = std::fs::read_to_string(log).unwrap();
        assert_eq!(log.lines().find(|line| line.contains("planned again")), None);
    }
}

macro_rules! sql_files {
    ($($name:ident),+ $(,)?) => {
        $(#[tokio::test]
        async fn $name() {
            run_file(stringify!($name)).await;
        })+

        #[test]
        fn every_file_is_listed() {
            for file in std::fs::read_dir(test_file("sql")).unwrap().map(|entry| entry.unwrap().path()) {
                let is_listed = [$(stringify!($name)),+].iter().any(|name| file.file_stem().unwrap() == *name);
                assert!(is_listed || file.extension().unwrap() != "slt", "{} is never run", file.display());
            }
        }
    };
}

sql_files!(
    arithmetic,
    catalog,
    cube_alter,
    cube_definitions,
    cube_freshness,
    cube_groups,
    cube_hybrid,
    cube_joins,
    cube_meaning,
    cube_measures,
    cube_routing,
    cube_segments,
    cube_shapes,
    cube_sketches,
    dialect,
    forms,
    functions,
    intervals,
    kept_order,
    mysql_listings,
    mysql_session,
    names,
    nested,
    optimizer,
    rules,
    subqueries,
    table_changes,
    table_index,
    time_zones,
    types,
    windows
);
