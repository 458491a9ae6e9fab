//! Binds a parsed query: finds what each name stands for, and gives a typed logical plan.
//!
//! Every table and every computed column gets a name of its own in the plan, and what the user calls it is known only
//! to the [`scope`]. So nothing later can take one column for another, however alike they are written.

mod aggregates;
mod call;
mod explode;
mod from;
mod grouping;
mod kept_order;
mod order;
mod places;
mod scalar;
mod scope;
mod select;
mod sets;
mod subqueries;
mod windows;
mod with;

use std::collections::HashMap;

use cubegate_base::error::{Result, failure, for_client, is_outage, wrap};
use cubegate_base::plans::Names;
use cubegate_functions::coercion::coerce;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Column, DFSchema, ExprSchema, TableReference};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Ident, SetExpr};
use datafusion::sql::sqlparser::tokenizer::Location;

use self::order::{Ending, Purpose};
use self::scope::Level;
use crate::provider::Provider;

const STAGE: char = 'N';

#[derive(Clone, Copy)]
pub enum Parameters<'a> {
    Values(&'a [ScalarValue]),
    /// The plan keeps its placeholders.
    Types(&'a [DataType]),
}

/// Binds a query. The plan's columns have the names that the user gave them.
pub fn bind(provider: &Provider, query: ast::Query, parameters: Parameters) -> Result<LogicalPlan> {
    let mut binder = Binder {
        provider,
        parameters,
        names: Names::of_stage(STAGE),
        fields: Fields::default(),
        levels: Vec::new(),
        with_queries: Vec::new(),
        outer_references: 0,
        copied: 0,
    };
    Ok(binder.query(query, Purpose::Result)?.plan)
}

/// Returns the name that a statement's plan gives to the table that it begins with.
pub fn first_table(written: &TableReference) -> TableReference {
    Names::of_stage(STAGE).table(written)
}

struct Binder<'a> {
    provider: &'a Provider<'a>,
    parameters: Parameters<'a>,
    names: Names,
    fields: Fields,
    /// The SELECTs around what is being bound, outermost first.
    levels: Vec<Level>,
    with_queries: Vec<(String, Relation)>,
    /// How many references to enclosing queries have been bound so far.
    outer_references: usize,
    /// How many parts of expressions have been written out for aliases.
    copied: usize,
}

/// A plan, and what the user calls its columns.
#[derive(Clone)]
struct Relation {
    plan: LogicalPlan,
    columns: Vec<Named>,
}

#[derive(Clone)]
struct Named {
    table: Option<TableReference>,
    name: String,
    column: Column,
    data_type: DataType,
    /// Whether only a name with its table finds the column, as for either side's copy of a key of USING.
    is_hidden: bool,
}

impl Relation {
    /// `names` has one for each of the plan's columns.
    fn new(plan: LogicalPlan, names: impl IntoIterator<Item = String>) -> Self {
        let columns = plan.schema().iter().zip(names).map(|((table, field), name)| Named {
            table: None,
            name,
            column: Column::from((table, field)),
            data_type: field.data_type().clone(),
            is_hidden: false,
        });
        Self { columns: columns.collect(), plan }
    }

    fn names(&self) -> Vec<String> {
        self.columns.iter().map(|it| it.name.clone()).collect()
    }
}

/// The fields of all columns that expressions have read.
#[derive(Debug, Default)]
struct Fields(HashMap<Column, FieldRef>);

impl ExprSchema for Fields {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef> {
        self.0.get(column).ok_or_else(|| failure!(Internal, "the type of {column} is unknown"))
    }
}

fn lower(name: &Ident) -> String {
    name.value.to_lowercase()
}

impl Binder<'_> {
    fn query(&mut self, mut query: ast::Query, purpose: Purpose) -> Result<Relation> {
        let known = self.with_queries.len();
        let shared = self.with(&mut query)?;
        let (order, limit) = (query.order_by, query.limit_clause);
        let mut relation = match *query.body {
            SetExpr::Select(select) => self.select(*select, Ending { order, limit, purpose })?,
            SetExpr::Query(mut inner)
                if (order.is_none() || inner.order_by.is_none())
                    && (inner.limit_clause.is_none() || order.is_none() && limit.is_none()) =>
            {
                inner.order_by = inner.order_by.take().or(order);
                inner.limit_clause = inner.limit_clause.take().or(limit);
                self.query(*inner, purpose)?
            }
            SetExpr::Values(values) if purpose == Purpose::Result => {
                let rows = self.values(values, self.provider.values_for)?;
                self.arrange(rows, Ending { order, limit, purpose })?
            }
            body => {
                let rows = self.set(body)?;
                self.arrange(rows, Ending { order, limit, purpose })?
            }
        };
        self.with_queries.truncate(known);
        for shared in shared.into_iter().rev() {
            relation.plan = with::below_order(relation.plan, shared);
        }
        Ok(relation)
    }

    fn read(&mut self, column: &Column, data_type: &DataType) -> Expr {
        if !self.fields.0.contains_key(column) {
            self.fields.0.insert(column.clone(), Field::new(&column.name, data_type.clone(), true).into());
        }
        column.clone().into()
    }

    fn value_of(&mut self, named: &Named) -> Expr {
        self.read(&named.column, &named.data_type)
    }

    fn type_of(&self, value: &Expr) -> Result<DataType> {
        value.get_type(&self.fields)
    }

    /// Returns a new column that is to hold the value.
    fn column_for(&mut self, hint: &str, value: &Expr) -> Result<Column> {
        let column = self.names.column(hint);
        self.read(&column, &self.type_of(value)?);
        Ok(column)
    }

    /// Adds the casts that an expression of bound operands needs.
    fn typed(&self, expression: Expr) -> Result<Expr> {
        let fields = expression
            .column_refs()
            .into_iter()
            .map(|column| Ok((column.relation.clone(), self.fields.field_from_column(column)?.clone())));
        let schema = DFSchema::new_with_metadata(fields.collect::<Result<_>>()?, HashMap::new())?;
        coerce(expression, &schema)
    }

    /// Adds the place in the statement's text to an error. A place in a view or a cube would mean nothing to the
    /// reader.
    fn at(&self, place: Location, error: DataFusionError) -> DataFusionError {
        if place.line == 0 || !self.provider.is_statement || is_outage(&error) {
            return error;
        }
        let error = for_client(&error);
        wrap(error.kind.error(format!("{} (line {}, column {})", error.message, place.line, place.column)))
    }
}

/// Returns a [`failure!`] at a place in the text.
macro_rules! refuse {
    ($binder:expr, $place:expr, $($failure:tt)+) => {
        return Err($binder.at($place, cubegate_base::failure!($($failure)+)))
    };
}
pub(crate) use refuse;
