//! Describes a join. Its left input is the build side.

use std::fmt;

use cubegate_scan::KeyTarget;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::JoinType;

use crate::operators::step::{Expression, listed};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Build,
    Probe,
}

/// The condition that pairs must meet besides equal keys.
pub struct Residual {
    pub condition: Expression,
    /// Where each of the condition's columns comes from.
    pub columns: Vec<(Side, usize)>,
    pub schema: SchemaRef,
}

/// A comparison within the residual condition, which a join without keys uses to find its pairs.
pub struct Bound {
    pub build: Expression,
    pub probe: Expression,
    pub allows_equal: bool,
}

pub struct Join {
    pub kind: JoinType,
    pub build_keys: Vec<Expression>,
    pub probe_keys: Vec<Expression>,
    pub nulls_match: bool,
    /// For each key, the scans on the probe side that may drop the rows which have no partner.
    pub targets: Vec<Vec<KeyTarget>>,
    pub residual: Option<Residual>,
    /// The build side's value is the lesser in `below`, and the greater in `above`.
    pub below: Option<Bound>,
    pub above: Option<Bound>,
    pub output: Vec<(Side, usize)>,
}

impl Join {
    pub(super) fn gives_pairs(&self) -> bool {
        matches!(self.kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
    }

    /// Returns `Some(true)` if the join gives the side's rows that have a partner by themselves, and `Some(false)` if it
    /// gives those that have none.
    pub fn gives_alone(kind: JoinType, side: Side) -> Option<bool> {
        match if side == Side::Build { kind } else { kind.swap() } {
            JoinType::LeftSemi => Some(true),
            JoinType::Left | JoinType::LeftAnti | JoinType::Full => Some(false),
            _ => None,
        }
    }
}

impl fmt::Display for Join {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, ": {}", self.kind)?;
        if !self.build_keys.is_empty() {
            let keys =
                self.build_keys.iter().zip(&self.probe_keys).map(|(one, other)| format!("{one} = {other}"));
            write!(formatter, ", keys={}", listed(keys))?;
        } else if self.below.is_some() || self.above.is_some() {
            write!(
                formatter,
                ", range={}",
                listed(self.below.iter().chain(&self.above).map(|it| &it.build))
            )?;
        }
        self.residual.iter().try_for_each(|it| write!(formatter, ", filter={}", it.condition))
    }
}
