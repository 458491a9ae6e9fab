//! Keeps the rows of queries, for as long as nothing changes that they depend on.
//!
//! A query is planned before it is looked up, and its plan is the key. So the user's rights, row filters and views
//! are those of now, and the tables' files have just been listed.

use std::sync::Arc;

use cubegate_base::cache::{Weighed, WeighedCache, plan_bytes, weighed_cache};
use cubegate_base::dialect::SqlSetting;
use cubegate_base::error::Result;
use cubegate_base::expressions::has_part;
use cubegate_base::plans::{has_expression, has_node, provider_of, scanned};
use cubegate_conf::keys;
use cubegate_connectors::files::CLOCK_TICK;
use cubegate_connectors::source::{Source, detach};
use cubegate_exec::compute::Compute;
use cubegate_functions::session::is_session_constant;
use cubegate_protocol::User;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};

use crate::barrier::SecurityBarrier;
use crate::view::StatementView;

#[derive(PartialEq, Eq, Hash)]
pub struct ResultKey {
    user: User,
    setting: SqlSetting,
    /// The routing setting is part of the key, since whoever turns routing off wants the source to be read.
    routing: &'static str,
    optimizer: &'static str,
    schema: SchemaRef,
    /// The query's plan, and those of the views and row filters in it.
    plans: Vec<LogicalPlan>,
    versions: Vec<String>,
}

struct Kept {
    batches: Vec<RecordBatch>,
    bytes: usize,
}

impl Weighed for Kept {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

pub struct ResultCache(Arc<WeighedCache<ResultKey, Arc<Kept>>>);

impl ResultKey {
    /// Returns the key of an analyzed plan that is not routed, or `None` if its rows must not be kept.
    pub fn of(
        view: &StatementView,
        settings: &cubegate_conf::Settings,
        plan: &LogicalPlan,
        schema: &SchemaRef,
    ) -> Option<Self> {
        settings.get(&keys::RESULT_CACHE).then_some(())?;
        let mut key = Self {
            user: view.who.user.clone(),
            setting: view.sql_setting.clone(),
            routing: settings.get(&keys::CUBE_ROUTING).name(),
            optimizer: settings.get(&keys::OPTIMIZER).name(),
            schema: schema.clone(),
            plans: Vec::new(),
            versions: Vec::new(),
        };
        let stable_before = (view.started - CLOCK_TICK).timestamp_nanos_opt()?;
        (key.add(&view.services.compute, plan, stable_before).ok()? && !key.versions.is_empty())
            .then_some(key)
    }

    /// Adds a plan and its tables' versions, and returns whether its rows may be kept. A file that has changed since
    /// `stable_before` could do so again without showing it.
    fn add(&mut self, compute: &Compute, plan: &LogicalPlan, stable_before: i64) -> Result<bool> {
        self.plans.push(plan.clone());
        let varies = |part: &Expr| {
            let Expr::ScalarFunction(call) = part else { return false };
            call.func.signature().volatility != Volatility::Immutable && !is_session_constant(&call.func)
        };
        if has_node(plan, |node| has_expression(node, |it| has_part(it, varies))) {
            return Ok(false);
        }
        let can_narrow = |node: &LogicalPlan| scanned::<Source>(node).is_some_and(Source::can_narrow);
        // The rows depend only on the partitions that pass the filters.
        let filtered =
            has_node(plan, can_narrow).then(|| compute.with_filters_at_scans(plan.clone())).transpose()?;
        let look = filtered.as_ref().unwrap_or(plan).apply_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
            let is_known = match (provider_of::<Source>(scan), provider_of::<SecurityBarrier>(scan)) {
                (Some(Source { view: Some(inner), .. }), _)
                | (_, Some(SecurityBarrier { plan: inner, .. })) => {
                    self.add(compute, inner, stable_before)?
                }
                (Some(source), _) => {
                    let source = source.narrowed(compute.state(), &scan.filters)?;
                    self.versions.push(source.version()?);
                    source.unversioned().is_empty()
                        && source.listing()?.iter().all(|file| file.changed < stable_before)
                }
                _ => false,
            };
            Ok(if is_known { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        });
        Ok(look? == TreeNodeRecursion::Continue)
    }
}

impl ResultCache {
    /// `memory` is `engine.memory`.
    pub fn new(memory: usize) -> Self {
        Self(weighed_cache(memory / 64).into())
    }

    pub fn get(&self, key: &ResultKey) -> Option<SendableRecordBatchStream> {
        let batches = self.0.get(key)?.batches.clone();
        Some(Box::pin(RecordBatchStreamAdapter::new(key.schema.clone(), stream::iter(batches).map(Ok))))
    }

    /// Passes the rows on, and keeps them once all have come, unless they are many.
    pub fn keeping(&self, key: ResultKey, batches: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let schema = batches.schema();
        let most = self.0.capacity() as usize / 8;
        let kept = Kept { batches: Vec::new(), bytes: key.plans.iter().map(plan_bytes).sum() };
        let start = (batches, Some((self.0.clone(), key, kept)));
        let passed_on = stream::unfold(start, move |(mut batches, mut keeping)| async move {
            let next = batches.next().await;
            match (&next, keeping.take()) {
                (Some(Ok(batch)), Some((cache, key, mut kept))) => {
                    kept.bytes += batch.get_array_memory_size();
                    kept.batches.push(batch.clone());
                    keeping = (kept.bytes <= most).then_some((cache, key, kept));
                }
                (None, Some((cache, key, kept))) => {
                    if let Ok(plans) = key.plans.into_iter().map(detach).collect() {
                        cache.insert(ResultKey { plans, ..key }, kept.into());
                    }
                }
                _ => {}
            }
            Some((next?, (batches, keeping)))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, passed_on))
    }
}
