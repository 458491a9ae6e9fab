//! Matches a query's tables to a model's by their join paths, so that one table can play two roles. Whatever else the
//! query joins is an extra table, which is joined to the cuboid instead.
//!
//! ```sql
//! -- The model is: sales t0 JOIN dates t1 ON t0.day = t1.d_day WHERE t0.price > 0
//! SELECT … FROM dates d, sales s, targets g
//! WHERE s.day = d.d_day AND s.price > 0 AND d.d_year = 2024 AND s.region = g.region
//! -- becomes, without the model's own join and filter,
//! SELECT … FROM rows_of_model, targets t2 WHERE t1.d_year = 2024 AND t0.region = t2.region
//! ```

use cubegate_base::error::Result;
use cubegate_base::expressions::{is_comparison, is_plain_column, join_key};
use cubegate_functions::analysis::canonical;
use datafusion::common::Column;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, lit};

use super::implication::is_implied;
use super::printer::as_written;
use crate::model::{
    Join, JoinKind, JoinProof, Model, QueryBlock, map_columns, position_of, table_alias, tables_in,
};
use crate::reason::Refusal;

pub struct Matched {
    /// The model's position for each of the query's tables. Extra tables come after the model's last.
    positions: Vec<Option<usize>>,
    /// How the query makes each of the model's joins, if it does.
    kinds: Vec<Option<JoinKind>>,
    /// The query's conditions that are neither the model's joins nor its filter, in the model's terms.
    pub conditions: Vec<Expr>,
    /// The tables that the model lacks, in an order in which they can be joined.
    pub extra_tables: Vec<ExtraTable>,
}

#[derive(Clone)]
pub struct ExtraTable {
    pub position: usize,
    /// The table's name, as messages show it to the user.
    pub name: String,
    pub plan: LogicalPlan,
    pub outer_on: Option<Vec<Expr>>,
}

/// Matches the block to the model. If it has the fact table several times, the match with the fewest extra tables wins.
pub fn match_joins(model: &Model, block: &QueryBlock) -> Result<Matched, Refusal> {
    let is_fact = |table: &usize| block.tables[*table].name() == Some(&model.fact);
    let outcomes = (0..block.tables.len())
        .filter(is_fact)
        .filter(|fact| block.tables[*fact].outer_on.is_none())
        .map(|fact| match_from(fact, model, block));
    outcomes
        .min_by_key(|outcome| outcome.as_ref().map_or(usize::MAX, |matched| matched.extra_tables.len()))
        .unwrap_or_else(|| {
            Err(match (0..block.tables.len()).any(|table| is_fact(&table)) {
                true => Refusal::FactOnOptionalSide(model.fact.clone()),
                false => Refusal::FactOnlyInSubquery(model.fact.clone()),
            })
        })
}

fn match_from(fact: usize, model: &Model, block: &QueryBlock) -> Result<Matched, Refusal> {
    let (kinds, conditions, extra_tables) = Default::default();
    let mut matched = Matched { positions: vec![None; block.tables.len()], kinds, conditions, extra_tables };
    matched.positions[fact] = Some(0);
    let mut conditions = block.conditions.clone();
    for join in &model.joins {
        let kind =
            (0..block.tables.len()).find_map(|table| matched.try_join(join, table, block, &mut conditions));
        matched.kinds.push(kind);
    }
    let inner = (0..block.tables.len()).filter(|table| block.tables[*table].outer_on.is_none());
    let unmatched = Vec::from_iter(
        inner.chain(block.optional.iter().copied()).filter(|table| matched.positions[*table].is_none()),
    );
    let numbered = || unmatched.iter().zip(model.joins.len() + 1..);
    numbered().for_each(|(table, position)| matched.positions[*table] = Some(position));
    for (table, position) in numbered() {
        let joined = &block.tables[*table];
        let outer_on = joined.outer_on.as_ref().map(|on| matched.translate_all(on));
        let name = joined.name().map_or("a subquery".to_owned(), ToString::to_string);
        matched.extra_tables.push(ExtraTable { position, name, plan: joined.plan.clone(), outer_on });
    }
    let mut conditions = matched.translate_all(&conditions);
    if let Some(missing) = model.filter.iter().find(|required| !is_implied(required, &conditions)) {
        return Err(Refusal::FilterNotImplied(as_written(missing)));
    }
    conditions.retain(|condition| !model.filter.contains(condition));
    Ok(Matched { conditions, ..matched })
}

impl Matched {
    /// Lets the query's `table` play `join` if it is joined on the same keys, and takes those from `conditions`.
    fn try_join(
        &mut self,
        join: &Join,
        table: usize,
        block: &QueryBlock,
        conditions: &mut Vec<Expr>,
    ) -> Option<JoinKind> {
        let joined = &block.tables[table];
        if self.positions[table].is_some() || joined.name() != Some(&join.table) {
            return None;
        }
        self.positions[table] = Some(join.position);
        let on = joined.outer_on.as_ref().unwrap_or(conditions);
        let keys: Vec<_> = on.iter().map(|condition| self.key_stated_by(condition, join)).collect();
        let has_all_keys = (0..join.keys.len()).all(|key| keys.contains(&Some(key)));
        match &joined.outer_on {
            None if has_all_keys => {
                let mut keys = keys.into_iter();
                conditions.retain(|_| keys.next().flatten().is_none());
                Some(JoinKind::Inner)
            }
            // Any other ON term of an outer join decides which rows are padded.
            Some(_) if has_all_keys && !keys.contains(&None) => Some(JoinKind::Left),
            _ => {
                self.positions[table] = None;
                None
            }
        }
    }

    fn key_stated_by(&self, condition: &Expr, join: &Join) -> Option<usize> {
        let condition = self.in_model_terms(condition)?;
        join.keys.iter().position(|key| {
            join_key(&condition, |side| *side == key.foreign, |side| *side == key.own).is_some()
        })
    }

    fn in_model_terms(&self, expression: &Expr) -> Option<Expr> {
        let mapped = map_columns(expression, |column| {
            let position = (*self.positions.get(position_of(column)?)?)?;
            Some(Column::new(Some(table_alias(position)), &column.name).into())
        });
        mapped.map(canonical)
    }

    pub fn is_inner(&self, join: &Join) -> bool {
        self.kinds[join.position - 1] == Some(JoinKind::Inner)
    }

    /// The model's position for one of the query's tables.
    pub fn position(&self, table: usize) -> usize {
        self.positions[table].expect("each table of the block has a position by now")
    }

    pub fn translate(&self, expression: &Expr) -> Expr {
        self.in_model_terms(expression).expect("each table of the block has a position by now")
    }

    pub fn translate_all(&self, expressions: &[Expr]) -> Vec<Expr> {
        expressions.iter().map(|expression| self.translate(expression)).collect()
    }

    /// Where the query's joins differ from the model's, the build must have shown that the rows do not.
    /// Returns the left joins whose unmatched rows are still to be left out.
    pub fn check_proofs<'a>(&self, model: &'a Model, proofs: &[JoinProof]) -> Result<Vec<&'a Join>, Refusal> {
        let mut to_match = Vec::new();
        for ((join, kind), proof) in model.joins.iter().zip(&self.kinds).zip(proofs) {
            let table = &join.table;
            let is_joined_otherwise = self.extra_tables.iter().any(|extra| extra.name == table.to_string());
            let omitted = |has_multiplied| Refusal::JoinOmitted {
                table: table.clone(),
                is_joined_otherwise,
                has_multiplied,
            };
            let is_unpadded =
                || self.conditions.iter().chain(&model.filter).any(|it| rejects_padding(it, join.position));
            match *kind {
                None if !proof.at_most_once => {
                    return Err(omitted(true));
                }
                None if !proof.allows_omitting(join) => {
                    return Err(omitted(false));
                }
                Some(kind) if kind == join.kind || proof.always_matched => {}
                Some(JoinKind::Left) if is_unpadded() => {}
                Some(JoinKind::Left) => {
                    return Err(Refusal::LeftJoinOfInner(table.clone()));
                }
                Some(JoinKind::Inner) if !is_unpadded() => to_match.push(join),
                _ => {}
            }
        }
        Ok(to_match)
    }
}

/// Whether the condition cannot hold where the table at `position` had no partner.
fn rejects_padding(condition: &Expr, position: usize) -> bool {
    let operands = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => vec![left, right],
        Expr::IsNotNull(operand) => vec![operand],
        Expr::InList(within) => vec![&within.expr],
        Expr::Between(range) => vec![&range.expr],
        Expr::Like(like) => vec![&like.expr],
        _ => Vec::new(),
    };
    operands.into_iter().any(|operand| is_plain_column(operand) && tables_in(operand).contains(&position))
}

/// Joins an extra table to the rows: by a left join if it has an ON, even one without conditions, else by a cross join.
pub fn join_extra_table(
    rows: LogicalPlanBuilder,
    table: LogicalPlan,
    outer_on: Option<Vec<Expr>>,
) -> Result<LogicalPlanBuilder> {
    match outer_on {
        Some(on) => rows.join_on(table, JoinType::Left, conjunction(on).or(Some(lit(true)))),
        None => rows.cross_join(table),
    }
}
