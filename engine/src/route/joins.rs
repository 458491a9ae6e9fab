//! Matches a query's tables to a model's by their join paths, so that one table can play two roles.

use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::Refusal;
use super::wording::as_written;
use crate::cube::block::{Block, map_columns, position_of, table_alias};
use crate::cube::{Join, JoinKind, JoinProof, Model};

pub struct Matched {
    /// The model's position for each of the query's tables.
    positions: Vec<Option<usize>>,
    /// How the query makes each of the model's joins, if it does.
    pub kinds: Vec<Option<JoinKind>>,
    /// The query's conditions that are neither the model's joins nor its filter, in the model's terms.
    pub conditions: Vec<Expr>,
}

pub fn match_joins(model: &Model, block: &Block) -> Result<Matched, Refusal> {
    let mut refusal = format!("the query has {} on the optional side of an outer join", model.fact);
    for (fact, joined) in block.tables.iter().enumerate().rev() {
        if joined.table.name == model.fact && joined.outer_on.is_none() {
            match match_from(fact, model, block) {
                Ok(matched) => return Ok(matched),
                Err(reason) => refusal = reason,
            }
        }
    }
    Err(refusal)
}

fn match_from(fact: usize, model: &Model, block: &Block) -> Result<Matched, Refusal> {
    let mut matched =
        Matched { positions: vec![None; block.tables.len()], kinds: Vec::new(), conditions: Vec::new() };
    matched.positions[fact] = Some(0);
    let mut conditions = block.conditions.clone();
    for join in &model.joins {
        let kind =
            (0..block.tables.len()).find_map(|table| matched.try_join(join, table, block, &mut conditions));
        matched.kinds.push(kind);
    }
    if let Some(stranger) = matched.positions.iter().position(Option::is_none) {
        let name = &block.tables[stranger].table.name;
        return Err(
            match model
                .joins
                .iter()
                .zip(&matched.kinds)
                .find(|(join, kind)| join.table == *name && kind.is_none())
            {
                Some((join, _)) => {
                    let keys = join
                        .keys
                        .iter()
                        .map(|key| format!("{} = {}", as_written(&key.foreign), as_written(&key.own)));
                    format!(
                        "it joins {name} on {}, and the query joins it in another way",
                        keys.collect::<Vec<_>>().join(" AND ")
                    )
                }
                None if model.tables().any(|table| table == name) => {
                    format!("the query joins {name} more often than the cube")
                }
                None => format!("the query joins {name}, which is not in the cube"),
            },
        );
    }
    let mut conditions =
        conditions.iter().map(|condition| matched.translate(condition)).collect::<Result<Vec<_>, _>>()?;
    if let Some(missing) = model.filter.iter().find(|required| !conditions.contains(required)) {
        return Err(format!(
            "it holds only rows where {}, and the query lacks that condition",
            as_written(missing)
        ));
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
        block: &Block,
        conditions: &mut Vec<Expr>,
    ) -> Option<JoinKind> {
        let joined = &block.tables[table];
        if self.positions[table].is_some() || joined.table.name != join.table {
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
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
        let sides = (&self.in_model_terms(left)?, &self.in_model_terms(right)?);
        join.keys
            .iter()
            .position(|key| sides == (&key.foreign, &key.own) || sides == (&key.own, &key.foreign))
    }

    fn in_model_terms(&self, expression: &Expr) -> Option<Expr> {
        map_columns(expression, |column| {
            let position = (*self.positions.get(position_of(column)?)?)?;
            Some(Column::new(Some(table_alias(position)), &column.name).into())
        })
    }

    pub fn translate(&self, expression: &Expr) -> Result<Expr, Refusal> {
        self.in_model_terms(expression)
            .ok_or_else(|| format!("{} is not over its tables", as_written(expression)))
    }

    /// Where the query's joins differ from the model's, the build must have shown that the rows do not.
    pub fn check_proofs(&self, model: &Model, proofs: &[JoinProof]) -> Result<(), Refusal> {
        for (index, (join, kind)) in model.joins.iter().zip(&self.kinds).enumerate() {
            let (table, proof) =
                (&join.table, proofs.get(index).ok_or("its manifest lacks the proof of a join")?);
            return Err(match *kind {
                None if !proof.at_most_once => {
                    format!("the query omits {table}, whose duplicate keys multiplied the cube's rows")
                }
                None if !proof.allows_omitting(join) => {
                    format!("the query omits {table}, and the cube lacks the rows that found no match there")
                }
                Some(kind) if kind != join.kind && !proof.always_matched => {
                    let [cube, query] = [join.kind, kind]
                        .map(|kind| if kind == JoinKind::Left { "a left" } else { "an inner" });
                    format!(
                        "it has {cube} join to {table} and the query {query} join, and some rows found no match there"
                    )
                }
                _ => continue,
            });
        }
        Ok(())
    }
}
