//! Computes once the rows that several parts of a plan would each compute, such as those of a WITH query.
//!
//! ```sql
//! SELECT * FROM (SELECT k, SUM(x) AS s FROM t GROUP BY k) WHERE s > (SELECT AVG(s) FROM (SELECT k, SUM(x) AS s FROM t GROUP BY k))
//! -- becomes, with `shared` computed only once
//! WITH shared AS (SELECT k, SUM(x) AS s FROM t GROUP BY k) SELECT * FROM shared WHERE s > (SELECT AVG(s) FROM shared)
//! ```
//!
//! The rule runs after filters have moved down, so copies that different filters have narrowed stay apart. Parts are
//! compared by their form, whatever their columns are called. `cost::sharing` takes back what does not pay.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use cubegate_base::error::Result;
use cubegate_base::plans::{Names, has_node, map_inputs, replace, without_alias};
use datafusion::common::{Column, NullEquality};
use datafusion::datasource::{TableType, source_as_provider};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};

use crate::unnest::SharedRows;

/// All that decides a node's rows. Columns are written as their positions among those of the inputs.
#[derive(PartialEq, Eq, Hash)]
struct Form {
    kind: Discriminant<LogicalPlan>,
    inputs: Vec<usize>,
    values: Vec<Expr>,
    /// For a scan, the address of its table and its columns. For an aggregate or a join, how many values are keys.
    numbers: Vec<usize>,
    join: Option<(JoinType, NullEquality)>,
}

/// What has been found out about a node and those below it.
struct Shape {
    /// Nodes with one id give the same rows. A node that must not be shared has none.
    id: Option<usize>,
    /// Whether it or a node below it joins, groups or has a window.
    is_costly: bool,
    /// Whether it is a join with at most filters above. Sharing that would keep its tables out of a better order.
    is_join: bool,
    inputs: Vec<Shape>,
}

fn address_of(node: &LogicalPlan) -> Option<usize> {
    let LogicalPlan::TableScan(scan) = node else { return None };
    let table = source_as_provider(&scan.source).ok().filter(|it| it.table_type() != TableType::View)?;
    Some(std::sync::Arc::as_ptr(&table).addr())
}

fn form_of(node: &LogicalPlan, inputs: Vec<usize>) -> Option<Form> {
    let (mut numbers, mut join) = (Vec::new(), None);
    match node {
        LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
            numbers.push(address_of(node)?);
            numbers.extend(scan.projection.iter().flatten());
        }
        LogicalPlan::Aggregate(it) => numbers.push(it.group_expr.len()),
        LogicalPlan::Join(it) => {
            (numbers, join) = (vec![it.on.len()], Some((it.join_type, it.null_equality)))
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::SubqueryAlias(_) => {}
        _ => return None,
    }
    let schemas = if inputs.is_empty() { vec![node] } else { node.inputs() };
    let by_position = |part: &Expr| {
        let column = part.try_as_col()?;
        let mut places = schemas
            .iter()
            .enumerate()
            .filter_map(|(side, it)| Some((side, it.schema().maybe_index_of_column(column)?)));
        places.next().map(|(side, place)| Column::new_unqualified(format!("{side}.{place}")).into())
    };
    let values =
        Vec::from_iter(node.expressions().iter().map(|it| replace(without_alias(it).clone(), by_position)));
    (!values.iter().any(Expr::is_volatile)).then(|| Form {
        kind: discriminant(node),
        inputs,
        values,
        numbers,
        join,
    })
}

fn shape_of(node: &LogicalPlan, ids: &mut HashMap<Form, usize>) -> Shape {
    // The step of a recursive query gives other rows in each round.
    let inputs = if matches!(node, LogicalPlan::RecursiveQuery(_)) { Vec::new() } else { node.inputs() };
    let inputs = Vec::from_iter(inputs.into_iter().map(|input| shape_of(input, ids)));
    let form = inputs.iter().map(|it| it.id).collect::<Option<_>>().and_then(|inputs| form_of(node, inputs));
    let next = ids.len();
    Shape {
        id: form.map(|form| *ids.entry(form).or_insert(next)),
        is_costly: matches!(node, LogicalPlan::Join(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_))
            || inputs.iter().any(|it| it.is_costly),
        is_join: match node {
            LogicalPlan::Filter(_) => inputs[0].is_join,
            LogicalPlan::Projection(it) => {
                inputs[0].is_join && it.expr.iter().all(|it| it.try_as_col().is_some())
            }
            other => matches!(other, LogicalPlan::Join(_)),
        },
        inputs,
    }
}

impl Shape {
    fn candidate(&self) -> Option<usize> {
        self.id.filter(|_| self.is_costly && !self.is_join)
    }

    /// Counts each candidate's uses. What is within a repeated one is computed once with it, and so counts once.
    fn count(&self, uses: &mut HashMap<usize, usize>) {
        let count = self.candidate().map(|id| *uses.entry(id).and_modify(|it| *it += 1).or_insert(1));
        self.inputs.iter().filter(|_| count <= Some(1)).for_each(|input| input.count(uses));
    }
}

struct Sharing {
    uses: HashMap<usize, usize>,
    /// Each comes after those that it reads.
    shared: Vec<(usize, SharedRows)>,
    names: Names,
}

impl Sharing {
    fn rewrite(&mut self, node: LogicalPlan, shape: &Shape) -> Result<LogicalPlan> {
        let id = shape.candidate().filter(|id| self.uses[id] > 1);
        if let Some((_, shared)) = self.shared.iter().find(|(known, _)| Some(*known) == id) {
            return shared.reading(&node.schema().columns());
        }
        let mut shapes = shape.inputs.iter();
        let node = map_inputs(node, |input| match shapes.next() {
            Some(shape) => self.rewrite(input, shape),
            None => Ok(input),
        })?;
        let Some(id) = id else { return Ok(node) };
        let (shared, reading) = SharedRows::of(node, &mut self.names)?;
        self.shared.push((id, shared.optional()));
        Ok(reading)
    }
}

pub fn share_repeated(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut tables = Vec::new();
    let is_read_again =
        |node: &LogicalPlan| address_of(node).is_some_and(|it| (tables.contains(&it), tables.push(it)).0);
    if !has_node(&plan, is_read_again) {
        return Ok(plan);
    }
    let shape = shape_of(&plan, &mut HashMap::new());
    let mut sharing = Sharing { uses: HashMap::new(), shared: Vec::new(), names: Names::of_stage('R') };
    shape.count(&mut sharing.uses);
    let plan = sharing.rewrite(plan, &shape)?;
    Ok(sharing.shared.into_iter().rev().fold(plan, |plan, (_, shared)| shared.around(plan)))
}
