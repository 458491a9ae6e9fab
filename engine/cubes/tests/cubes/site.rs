//! The layers up to the cubes, put together as an engine would, with just enough statements to set a case up.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use cubegate_base::dialect::SqlSetting;
use cubegate_base::error::{Result, bail};
use cubegate_conf::{Optimizer, Routing, Settings};
use cubegate_connectors::registry::Connectors;
use cubegate_connectors::source::Connector;
use cubegate_cubes::build::{self, StepOutput};
use cubegate_cubes::context::{CubeCache, CubeContext, CubeStore};
use cubegate_cubes::definition::define;
use cubegate_cubes::journal::{JobProgress, Journal};
use cubegate_cubes::route::{RouteReport, route};
use cubegate_cubes::validity::Validity;
use cubegate_cubes::workload::Workload;
use cubegate_exec::compute::Compute;
use cubegate_exec::mode::RunMode;
use cubegate_exec::runner::Runner;
use cubegate_planner::plan::Planner;
use cubegate_planner::view::{PlannerServices, SessionObjects, StatementView};
use cubegate_protocol::{Anyone, Directory, User};
use cubegate_storage::catalog::{
    CatalogLog, Change, Content, Cube, Job, JobKind, JobState, Name, Origin, Table, TableFile, Task,
};
use cubegate_storage::ids::{JobId, ObjectId};
use cubegate_storage::store::Stores;
use cubegate_storage::warehouse::{Area, Warehouse, write_parquet};
use cubegate_syntax::command::{Command, Write};
use cubegate_syntax::grammar::{parse, parse_query};
use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::scalar::ScalarValue;
use tempfile::TempDir;

const MEMORY: usize = 256 << 20;

/// Two stores in two regions, and sales in January and February. Store 3 has sales but is not among the stores.
pub const STAR: [&str; 4] = [
    "CREATE TABLE sales (store INT, product STRING, quantity INT, day DATE)",
    "CREATE TABLE stores (id INT, region STRING)",
    "INSERT INTO stores VALUES (1, 'north'), (2, 'south')",
    "INSERT INTO sales VALUES (1, 'ant', 1, '2024-01-05'), (2, 'bee', 2, '2024-01-20'),
        (1, 'bee', 4, '2024-02-01'), (3, 'cat', 8, '2024-02-02')",
];

pub struct Site {
    services: Arc<PlannerServices>,
    pub store: Arc<CubeStore>,
    /// When each statement starts.
    pub now: DateTime<Utc>,
    _folder: TempDir,
}

struct NoSession;

impl SessionObjects for NoSession {
    fn variable(&self, name: &str) -> Result<ScalarValue> {
        bail!(Invalid, "there is no {name}")
    }

    fn connection_id(&self) -> Option<i64> {
        None
    }

    fn system_table(&self, _: &StatementView, _: &Name) -> Option<Result<RecordBatch>> {
        None
    }

    fn stream(&self, _: &StatementView, table: &Table) -> Result<Arc<dyn Connector>> {
        bail!(Invalid, "{} is no stream", table.name)
    }
}

pub fn name(name: &str) -> Name {
    Name { database: "default".to_owned(), name: name.to_owned() }
}

impl Site {
    pub async fn with(statements: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let warehouse = Warehouse::open(&folder.path().join("warehouse"), Stores::default()).unwrap();
        let log = Arc::new(CatalogLog::open(&warehouse).unwrap());
        warehouse.create_folder("catalog").unwrap();
        let services = PlannerServices {
            compute: Compute::new(MEMORY as u64, true, 1, (folder.path(), 0)).unwrap().into(),
            connectors: Connectors::new(warehouse.clone(), Settings::default(), Vec::new()),
            directory: Directory::new(Box::new(Anyone), Settings::default()).into(),
        };
        let store = CubeStore {
            cache: CubeCache::new(MEMORY),
            workload: Workload::new(&warehouse, Duration::ZERO),
            warehouse,
            log,
        };
        let site = Self { services: services.into(), store: store.into(), now: Utc::now(), _folder: folder };
        for statement in statements {
            site.run(statement).await;
        }
        site
    }

    /// The context of a new statement.
    pub fn context(&self) -> CubeContext {
        let view = StatementView {
            catalog: self.store.log.current().unwrap(),
            who: self.services.principal(&User::new("ann").unwrap(), &Default::default()).unwrap(),
            started: self.now,
            listing_lifetime: Duration::ZERO,
            sql_setting: SqlSetting {
                database: "default".to_owned(),
                time_zone: "UTC".to_owned(),
                ..SqlSetting::default()
            },
            parameters: None,
            describe_only: false,
            services: self.services.clone(),
            session: Arc::new(NoSession),
            notes: Arc::default(),
            cancellation: Default::default(),
            opened: Arc::default(),
        };
        let runner = Runner {
            compute: self.services.compute.clone(),
            cluster: None,
            cancellation: Default::default(),
            notes: view.notes.clone(),
        };
        CubeContext {
            view: view.into(),
            runner,
            store: self.store.clone(),
            job: None,
            routing: Routing::Auto,
            optimizer: Optimizer::On,
            needs_exact_rows: false,
        }
    }

    /// Runs CREATE TABLE, INSERT, CREATE CUBE or BUILD CUBE, without their checks.
    pub async fn run(&self, sql: &str) {
        let context = self.context();
        let origin = Origin { id: ObjectId::random(), owner: "ann".to_owned(), created: self.now };
        let Command::Write(write) = parse(sql, &context.view.sql_setting, None).unwrap() else {
            panic!("{sql} changes nothing")
        };
        let (change, draft) = match write {
            Write::CreateTable(it) => {
                let table = Table {
                    name: it.name,
                    origin,
                    columns: it.columns,
                    comment: None,
                    content: Content::Managed { files: Vec::new() },
                    partitioned_by: Vec::new(),
                };
                (Change::PutTable(table.into()), None)
            }
            Write::Insert(it) => {
                let table = context.view.catalog.table(&it.table).unwrap();
                let values = Planner::new(&context.view).plan(&it.query).unwrap();
                let columns =
                    values.schema().columns().into_iter().zip(&table.columns).map(|(value, column)| {
                        cast(Expr::from(value), column.column_type.to_arrow()).alias(&column.name)
                    });
                let rows = LogicalPlanBuilder::from(values).project(columns).unwrap().build().unwrap();
                let rows = context.runner.run(rows, RunMode::Ordered).await.unwrap();
                let draft = context.draft(Area::Tables).unwrap();
                let written = write_parquet(&self.store.warehouse, draft.file("rows"), rows).await.unwrap();
                let added = vec![TableFile { written, partition: Vec::new(), moved_to: None, window: None }];
                let replaced = table.files().iter().filter(|_| it.overwrite);
                let removed = replaced.map(|file| file.written.path.clone()).collect();
                (Change::WriteFiles { table: it.table, removed, added }, Some(draft))
            }
            Write::CreateCube(it) => {
                let cube = Cube {
                    definition: define(&context.view, &it).unwrap().into(),
                    name: it.name,
                    origin,
                    options: it.options.into_iter().collect(),
                    is_disabled: false,
                    built: Default::default(),
                };
                (Change::PutCube(cube.into()), None)
            }
            Write::StartJob { cube, .. } => return self.build(&cube.name).await,
            _ => panic!("{sql} needs an engine"),
        };
        self.store.log.commit(draft, |_| Ok(vec![change.clone()])).unwrap();
    }

    async fn build(&self, cube: &str) {
        let job = Job {
            id: JobId::random(),
            cube: name(cube),
            cube_id: self.validity(cube).cube.id(),
            task: Task::whole(JobKind::Build),
            submitter: "ann".to_owned(),
            submitted: self.now,
            state: JobState::Running,
            holder: None,
            engine: None,
            attempts: 1,
            losses: 0,
            started: None,
            ended: None,
            error: None,
        };
        let commit = |StepOutput { draft, removed, added }| {
            let change = Change::WriteSegments { cube: name(cube), removed, added };
            self.store.log.commit(draft, |_| Ok(vec![change.clone()])).unwrap();
        };
        let mut progress = JobProgress::new(Journal::of(&self.store.warehouse, job.id));
        commit(build::survey(&self.context(), &self.validity(cube), &mut progress).await.unwrap());
        let (context, validity) = (self.context(), self.validity(cube));
        for pass in build::plan::passes(&validity, &job, u64::MAX, self.now).unwrap() {
            commit(
                build::build(&context, &validity, (&job, &pass), &mut Vec::new(), &mut progress)
                    .await
                    .unwrap(),
            );
        }
    }

    pub fn validity(&self, cube: &str) -> Validity {
        let context = self.context();
        Validity::of_all_files(&context, context.view.catalog.cube(&name(cube)).unwrap()).unwrap()
    }

    /// The route that a query takes, and its sorted rows. Those must be the same as from the source.
    pub async fn query(&self, sql: &str) -> (RouteReport, String) {
        let context = self.context();
        let plan =
            Planner::new(&context.view).plan(&parse_query(sql, &context.view.sql_setting).unwrap()).unwrap();
        let routed = route(&context, plan.clone()).unwrap();
        let rows = rows_of(&context, routed.plan, routed.mode).await;
        assert_eq!(rows, rows_of(&context, plan, RunMode::Parallel).await, "{sql}");
        (routed.report, rows)
    }
}

/// The sorted rows as text, such as `north 5; south 2`.
pub async fn rows_of(context: &CubeContext, plan: LogicalPlan, mode: RunMode) -> String {
    let rows = context.runner.all_rows(plan, mode).await.unwrap();
    let mut rows =
        Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.iter().map(ToString::to_string)).join(" ")));
    rows.sort();
    rows.join("; ")
}
