//! Plans a join, and wires its keys to the scans that can filter by them.

use cubegate_base::error::Result;
use cubegate_base::expressions::ordered_sides;
use cubegate_base::plans::reads_only;
use cubegate_functions::analysis::may_fail;

use datafusion::common::{DFSchema, NullEquality};
use datafusion::logical_expr::{
    self as logical, BinaryExpr, Expr, ExprSchemable, JoinType, LogicalPlan, Operator as Comparison,
};

use super::conditions::tests_of;
use super::planner::PhysicalPlanner;
use super::rows::{Rows, Target, packed, places_of, position_of, renumbered, schema_of};
use crate::checkpoints::Checkpoints;
use crate::operators::Operator;
use crate::operators::join::{Bound, Join, Residual, Side};

/// A join's inputs, once they are planned.
struct Sides<'a> {
    node: &'a logical::Join,
    build: Rows,
    probe: Rows,
}

impl Sides<'_> {
    /// Finds a column by its position among those of both sides.
    fn column(&self, place: usize) -> Result<(Side, usize)> {
        match place.checked_sub(self.build.places.len()) {
            Some(place) => Ok((Side::Probe, self.probe.place(place)?)),
            None => Ok((Side::Build, self.build.place(place)?)),
        }
    }

    fn data_type(&self, (side, place): (Side, usize)) -> datafusion::arrow::datatypes::DataType {
        if side == Side::Build { &self.build } else { &self.probe }
            .steps
            .schema()
            .field(place)
            .data_type()
            .clone()
    }

    /// Returns the targets of each column of both sides. A side that is padded with NULL has none, since dropping its
    /// rows would make others. A filter on one side's key also holds for the other's.
    fn targets(&self) -> Vec<Vec<Target>> {
        let logical::Join { left, right, on, join_type, .. } = self.node;
        let (mut build, mut probe) = (self.build.targets.clone(), self.probe.targets.clone());
        for (one, other) in on {
            if let Some((one, other)) =
                position_of(one, left.schema()).zip(position_of(other, right.schema()))
            {
                probe[other].extend(self.build.targets[one].iter().cloned());
                // Otherwise the probe side gets this join's own filter, which is then the narrower one.
                if build[one].is_empty() {
                    build[one].extend(self.probe.targets[other].iter().cloned());
                }
            }
        }
        build
            .iter_mut()
            .filter(|_| matches!(join_type, JoinType::Right | JoinType::Full))
            .for_each(Vec::clear);
        probe
            .iter_mut()
            .filter(|_| matches!(join_type, JoinType::Left | JoinType::Full))
            .for_each(Vec::clear);
        [build, probe].concat()
    }
}

impl PhysicalPlanner<'_> {
    pub(super) fn join(
        &mut self,
        node: &LogicalPlan,
        it: &logical::Join,
        needed: &[bool],
    ) -> Result<Option<Rows>> {
        let (left, right) = (it.left.schema(), it.right.schema());
        let has_one_type = |(one, other): &(Expr, Expr)| {
            one.get_type(left).is_ok_and(|it| other.get_type(right).is_ok_and(|own| it == own))
        };
        if matches!(it.join_type, JoinType::LeftMark | JoinType::RightMark)
            || it.null_aware
            || !it.on.iter().all(has_one_type)
        {
            return Ok(None);
        }
        // The position of the join's first column among those of both sides.
        let first = if matches!(it.join_type, JoinType::RightSemi | JoinType::RightAnti) {
            left.fields().len()
        } else {
            0
        };
        let mut of_both = vec![false; left.fields().len() + right.fields().len()];
        of_both[first..][..needed.len()].copy_from_slice(needed);
        let (of_left, of_right) = of_both.split_at(left.fields().len());
        let (build, held) =
            self.input(&it.left, of_left, it.on.iter().map(|key| &key.0).chain(&it.filter))?;
        let (probe, _) = self.input(&it.right, of_right, it.on.iter().map(|key| &key.1).chain(&it.filter))?;
        let estimate = self.estimate(node, &[&build, &probe]);
        let sides = Sides { node: it, build: build.narrowed(&held, left)?, probe: self.spread(probe)? };

        let output = places_of(needed)
            .into_iter()
            .map(|place| sides.column(first + place))
            .collect::<Result<Vec<_>>>()?;
        let names = places_of(needed).into_iter().map(|place| it.schema.field(place).name());
        let schema = schema_of(names.zip(output.iter().map(|column| sides.data_type(*column))));
        let drops_strangers = Join::gives_alone(it.join_type, Side::Probe) != Some(false);
        let has_fallible_key = it.on.iter().any(|(_, key)| may_fail(key, right));
        let targets = it.on.iter().filter(|_| drops_strangers).map(|(_, key)| {
            let targets = sides.probe.targets_of(key, right).into_iter();
            targets.filter(|it| !(it.alters_rows && has_fallible_key)).map(|it| it.scan).collect()
        });
        let join = Join {
            kind: it.join_type,
            build_keys: it
                .on
                .iter()
                .map(|(key, _)| self.value(key, &sides.build, left))
                .collect::<Result<_>>()?,
            probe_keys: it
                .on
                .iter()
                .map(|(_, key)| self.value(key, &sides.probe, right))
                .collect::<Result<_>>()?,
            nulls_match: it.null_equality == NullEquality::NullEqualsNull,
            targets: targets.collect(),
            residual: it.filter.as_ref().map(|condition| self.residual(condition, &sides)).transpose()?,
            below: self.bound(&sides, [Comparison::Lt, Comparison::LtEq])?,
            above: self.bound(&sides, [Comparison::Gt, Comparison::GtEq])?,
            output,
        };
        let (targets, partitions) =
            (sides.targets()[first..][..needed.len()].to_vec(), sides.probe.partitions());
        let steps = join.into_step(
            vec![self.gauged(sides.build.steps), self.gauged(sides.probe.steps)],
            schema,
            partitions,
        );
        Ok(Some(Rows {
            steps: Checkpoints::expecting(&estimate, steps),
            places: packed(needed),
            targets,
            estimate,
        }))
    }

    fn residual(&self, condition: &Expr, sides: &Sides) -> Result<Residual> {
        let both = sides.node.left.schema().join(sides.node.right.schema())?;
        let mut read = Vec::new();
        let condition = renumbered(self.expression(condition, &both)?, |place| {
            read.extend((!read.contains(&place)).then_some(place));
            read.iter().position(|it| *it == place)
        })?;
        let columns = read.iter().map(|place| sides.column(*place)).collect::<Result<Vec<_>>>()?;
        let schema = schema_of(
            read.iter()
                .zip(&columns)
                .map(|(place, column)| (both.field(*place).name(), sides.data_type(*column))),
        );
        Ok(Residual { condition, columns, schema })
    }

    /// Finds a test that compares a value of the build side with one of the probe side by one of the operators, the
    /// second of which allows equal values.
    fn bound(&self, sides: &Sides, operators: [Comparison; 2]) -> Result<Option<Bound>> {
        let logical::Join { left, right, on, filter, .. } = sides.node;
        let is_of = |value: &Expr, side: &DFSchema| {
            value.any_column_refs()
                && reads_only(value, side)
                && !value.is_volatile()
                && !may_fail(value, side)
        };
        for test in filter.iter().filter(|_| on.is_empty()).flat_map(tests_of) {
            if let Expr::BinaryExpr(BinaryExpr { left: one, op, right: other }) = test
                && let Some((build, probe)) =
                    ordered_sides(one, other, |it| is_of(it, left.schema()), |it| is_of(it, right.schema()))
                && let Some(operator) = if build == &**one { Some(*op) } else { op.swap() }
                && operators.contains(&operator)
                && let data_type = build.get_type(left.schema())?
                && data_type == probe.get_type(right.schema())?
                && (data_type.is_primitive() || data_type.is_string())
            {
                let (build, probe) = (
                    self.value(build, &sides.build, left.schema())?,
                    self.value(probe, &sides.probe, right.schema())?,
                );
                return Ok(Some(Bound { build, probe, allows_equal: operator == operators[1] }));
            }
        }
        Ok(None)
    }
}
