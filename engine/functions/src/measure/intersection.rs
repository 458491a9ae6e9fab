//! Defines `INTERSECT_COUNT(user, day, array(a, b))`, which counts the users who occur with each of the days. It is
//! planned as `count_in_all(user, day = a, day = b)`, and served by the bitmaps of `COUNT(DISTINCT user)`.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use cubegate_base::error::{Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::Rows;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};

use super::distinct::{IDS, count_common};
use super::ids::comparable_rows;
use super::summary::{Summarize, Summary, damaged};
use super::{Call, Measure, Recipe, StateKind, only_where};
use crate::cast::convert;
use crate::property::{Properties, Property};

pub struct Intersection;

impl Measure for Intersection {
    fn states(&self) -> Vec<&'static StateKind> {
        Vec::new()
    }

    fn recipe(&self, call: &Call) -> Option<Recipe> {
        let (value, conditions) = call.arguments.split_first().filter(|_| self.ignores_duplicates(call))?;
        let state = |condition: &Expr| IDS.of(only_where(condition.clone(), value.clone()));
        Recipe::new(conditions.iter().map(state).collect(), count_common)
    }

    fn ignores_duplicates(&self, call: &Call) -> bool {
        call.function.is::<Summarize<Occurrences>>() && call.arguments.len() > 1 && !call.is_distinct
    }

    fn properties(&self, aggregate: &dyn Any) -> Option<Properties> {
        aggregate
            .downcast_ref::<Summarize<Occurrences>>()
            .filter(|it| !it.merges)
            .map(|_| &[Property::Intersects] as _)
    }

    fn functions(&self) -> (Vec<Arc<AggregateUDF>>, Vec<Arc<ScalarUDF>>) {
        (vec![Summarize::<Occurrences>::of_values()], Vec::new())
    }
}

/// Keeps, for each value, a bit for each condition that the value has not yet met. No cuboid stores this summary.
struct Occurrences {
    unmet: HashMap<Box<[u8]>, u64>,
    key_bytes: usize,
}

impl Occurrences {
    fn note(&mut self, value: &[u8], unmet: u64) {
        match self.unmet.get_mut(value) {
            Some(so_far) => *so_far &= unmet,
            None => {
                self.key_bytes += value.len();
                self.unmet.insert(value.into(), unmet);
            }
        }
    }
}

impl Summary for Occurrences {
    const NAME: &str = "count_in_all";
    const RESULT: Option<fn(&Self) -> i64> =
        Some(|occurrences| occurrences.unmet.values().filter(|unmet| **unmet == 0).count() as i64);
    type Input = (Rows, Vec<BooleanArray>);

    fn new() -> Self {
        Self { unmet: HashMap::new(), key_bytes: 0 }
    }

    fn prepare(arguments: &[ArrayRef]) -> Result<Self::Input> {
        let (values, conditions) = arguments.split_at(1);
        if !(1..=64).contains(&conditions.len()) {
            bail!(Invalid, "INTERSECT_COUNT takes 1 to 64 values");
        }
        let conditions = conditions
            .iter()
            .map(|condition| Ok(convert(condition, &DataType::Boolean)?.as_boolean().clone()));
        Ok((comparable_rows(values)?, conditions.collect::<Result<_>>()?))
    }

    fn add(&mut self, (keys, conditions): &Self::Input, row: usize) -> Result<()> {
        let unmet =
            conditions.iter().fold(0, |bits, met| bits << 1 | u64::from(met.is_null(row) || !met.value(row)));
        if (unmet.count_ones() as usize) < conditions.len() {
            self.note(keys.row(row).data(), unmet);
        }
        Ok(())
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        other.unmet.into_iter().for_each(|(value, unmet)| self.note(&value, unmet));
        Ok(())
    }

    fn encode(self) -> Vec<u8> {
        self.unmet
            .into_iter()
            .flat_map(|(value, unmet)| {
                [&unmet.to_le_bytes()[..], &value.len().to_le_bytes(), &value].concat()
            })
            .collect()
    }

    fn decode(mut bytes: &[u8]) -> Result<Self> {
        let mut occurrences = Self::new();
        while let Some((unmet, rest)) = bytes.split_first_chunk() {
            let value = rest
                .split_first_chunk()
                .and_then(|(length, rest)| rest.split_at_checked(usize::from_le_bytes(*length)));
            let (value, rest) = value.ok_or_else(|| damaged("it ends too early"))?;
            occurrences.note(value, u64::from_le_bytes(*unmet));
            bytes = rest;
        }
        Ok(occurrences)
    }

    fn heap_bytes(&self) -> usize {
        self.unmet.capacity() * size_of::<(Box<[u8]>, u64)>() + self.key_bytes
    }
}
