//! Implements the arithmetic operators, COALESCE and the functions of intervals, and the planners that choose them.

mod arithmetic;
mod coalesce;
mod date_numbers;
pub(crate) mod decimals;
mod division;
mod interval_functions;
mod planner;
mod time_arithmetic;

pub use arithmetic::{Checked, NEGATIVE, Negative, negative};
pub use coalesce::Coalesce;
pub use date_numbers::{DATE_NUMBER, date_number, has_digits, is_date_number, mysql_planners};
pub use division::{Divide, divide};
pub use interval_functions::{INTERVAL_OF, IntervalOf, TWO_ARGUMENTS, absolute, as_step, part, units_named};
pub use planner::{DialectPlanner, count_days, require_only_intervals};
