//! Finds the blocks of a file in which a condition may hold. A block stays whenever that is in doubt.

mod bloom;
mod ranges;

use cubegate_base::error::Result;
use datafusion::arrow::datatypes::Schema;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::BinaryExpr;
use roaring::RoaringBitmap;

pub use bloom::suits_bloom_filter;

use crate::BLOCK_ROWS;
use crate::condition::{Condition, Expression, Test};
use crate::file::Bounds;
use crate::table::{Origin, ScanFile};

/// A condition, taken apart into the tests on single columns that bounds and indexes can answer.
pub enum WantedValues {
    Both(Box<[Self; 2]>),
    Either(Box<[Self; 2]>),
    OneColumn(Condition),
    Nothing,
}

impl WantedValues {
    pub fn new(condition: &Condition, table: &Schema) -> Result<Self> {
        let joined = match &condition.test {
            Test::Expression(expression, _) => expression.downcast_ref::<BinaryExpr>(),
            Test::Keys(_) => None,
        };
        let sides = |it: &BinaryExpr| {
            let side = |side: &Expression| {
                Self::new(&Condition::new(side.clone(), condition.is_safe, &condition.columns, table)?, table)
            };
            Result::<_>::Ok(Box::new([side(it.left())?, side(it.right())?]))
        };
        Ok(match (condition.columns.len(), joined) {
            (1, _) => Self::OneColumn(condition.clone()),
            (_, Some(both)) if *both.op() == Operator::And => Self::Both(sides(both)?),
            (_, Some(either)) if *either.op() == Operator::Or => Self::Either(sides(either)?),
            _ => Self::Nothing,
        })
    }

    pub fn narrow(&self, file: &ScanFile, blocks: RoaringBitmap) -> RoaringBitmap {
        match self {
            _ if blocks.is_empty() => blocks,
            Self::Both(sides) => sides[1].narrow(file, sides[0].narrow(file, blocks)),
            Self::Either(sides) => sides[0].narrow(file, blocks.clone()) | sides[1].narrow(file, blocks),
            Self::OneColumn(condition) => match by_column(condition, file, &blocks) {
                Some(possible) => blocks & possible,
                None => blocks,
            },
            Self::Nothing => blocks,
        }
    }
}

/// The condition may fail on a value that another condition keeps from it, so an error skips nothing.
fn by_column(condition: &Condition, scanned: &ScanFile, blocks: &RoaringBitmap) -> Option<RoaringBitmap> {
    let (file, mut possible) = (&scanned.file, RoaringBitmap::new());
    let (column, conversion) = match &scanned.columns[condition.columns[0]] {
        Origin::Constant(value) => {
            return (!condition.passing(vec![value.clone()], 1).ok()?.value(0)).then_some(possible);
        }
        Origin::Stored(column, conversion) => (*column, conversion),
    };
    let stored = file.footer.schema().field(column).data_type();
    if !conversion.keeps_order(stored) {
        return None;
    }
    if let Some(Some(index)) = file.inverted.get(column) {
        let values = conversion.apply(index.values.clone()).ok()?;
        let chosen = condition.passing(vec![values], index.values.len()).ok()?;
        for indexed in (chosen.count_set_bits() < chosen.len()).then(|| index.blocks_with(&chosen))? {
            let first = indexed as usize * BLOCK_ROWS;
            possible.insert_range(file.blocks_over(first..first + BLOCK_ROWS));
        }
        return Some(possible);
    }
    let own = file.bounds(column)?;
    let (least, greatest) =
        (conversion.apply(own.least.clone()).ok()?, conversion.apply(own.greatest.clone()).ok()?);
    for place in ranges::may_hold(condition, &Bounds { least, greatest, ..own.clone() })?.set_indices() {
        possible.insert_range(file.blocks_over(own.rows[place].clone()));
    }
    possible &= blocks;
    let is_as_stored = *stored == conversion.data_type;
    Some(
        is_as_stored.then(|| bloom::narrow(condition, file, column, &possible)).flatten().unwrap_or(possible),
    )
}
