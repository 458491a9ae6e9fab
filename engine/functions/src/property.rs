//! Defines the properties that a function can declare. Rules ask for these, and never know a function by its name.

use std::any::Any;
use std::sync::Arc;

use datafusion::functions::{core, datetime, string};
use datafusion::functions_aggregate as aggregates;
use datafusion::functions_nested::{make_array, min_max};
use datafusion::functions_window::{cume_dist, lead_lag, rank, row_number};
use datafusion::logical_expr::{AggregateUDF, Operator, ScalarUDF, WindowUDF};

use self::Property::*;

/// A fact about a function that rules may rely on.
///
/// Leaving a property out is always safe, except for those marked "Needed", which a function must declare if they hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Property {
    /// The function is written as this operator.
    Infix(Operator),
    Commutative,
    /// No rule drops one of the function's arguments.
    NeedsAllArguments,
    /// The function changes at most the sign of its argument.
    KeepsMagnitude,
    /// The function gives equal results for 0 and -0.
    IgnoresSignOfZero,

    /// The function never fails, as long as none of its arguments is nested.
    NeverFails,
    /// The function fails for no DATE, not even for the far ones that some writers store for infinity.
    NeverFailsOnDates,
    /// Needed: the function fails if its second argument is zero.
    FailsOnZeroDivisor,
    /// Needed: the function's purpose is to fail for some rows.
    Asserts,

    /// The result is the same for all times within this unit, such as "month".
    PartOfTime(&'static str),
    /// The function gives the start of a unit. The fields are the argument positions of the time and the unit's name.
    TruncatesTime {
        time: usize,
        unit: usize,
    },
    /// The result never falls as its argument, a time or a float, rises.
    Monotone,

    /// Needed: the function evaluates an argument only where those before it are NULL.
    FirstNotNull,
    /// Needed: the function compares its arguments with each other or, if it is an aggregate, its values.
    ComparesValues,
    /// Needed: the function encodes its arguments, so equal ones must have equal bits.
    EncodesValues,
    /// Needed: the function returns or holds its arguments from this position on, so they must have one type.
    ReturnsArguments(usize),
    /// Needed: the function compares the items of an array.
    ComparesItems,
    /// Needed: the function gives the field of a time that its first argument names.
    ExtractsField,
    /// The function makes an interval from a unit's name and a count.
    MakesInterval,
    /// With such arguments, the function gives the values that it gave in the first release.
    Unchanged(Arguments),

    /// The aggregate carries out DISTINCT itself, or repeated values mean nothing to it.
    HandlesDistinct,
    /// Needed: the aggregate's result depends on the order of its rows.
    OrderSensitive,
    /// Needed: the aggregate gives a value between two of its rows.
    Interpolates,
    /// Needed: the aggregate's result holds its values as they are.
    CollectsValues,
    /// The aggregate gives NULL for no rows.
    NullForNoRows,
    /// The aggregate counts the values that occur with each of the conditions after its first argument.
    Intersects,
    /// Users write the aggregate as this text, in which `{}` stands for its arguments.
    WrittenAs(&'static str),

    /// Needed: the window function gives all peers the same value.
    RanksPeers,
    /// The window function counts rows, and has neither arguments nor a frame.
    NumbersRows,
    /// The window function gives its first argument from as many rows away as its second says, or one row. The field is
    /// 1 if that is a later row, and -1 if it is an earlier one.
    Shifts(i8),
}

/// The arguments for which a function is [`Property::Unchanged`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arguments {
    Any,
    /// Numbers, and times without a zone.
    Numbers,
    /// Dates, timestamps and integers.
    Times,
    /// Texts and integers.
    Texts,
    OneText,
    /// The name of a unit that the function knew in the first release, and a time.
    UnitAndTime,
    TimeAndDateUnit,
    TimeAndPattern,
    /// The name of a unit, and a whole count.
    UnitAndCount,
}

pub type Properties = &'static [Property];

/// Declares the properties of a function that has a Rust type of its own, and no row in a table of
/// [`crate::builtin::Builtin`]s.
pub trait Declares: Any {
    fn properties(&self) -> Properties;
}

/// A table of the properties of a library's functions, which cannot declare their own.
type Stock<F> = &'static [(fn() -> Arc<F>, Properties)];

pub fn of_stock_scalar(function: &ScalarUDF) -> Properties {
    const STOCK: Stock<ScalarUDF> = &[
        (core::greatest, &[ComparesValues]),
        (core::least, &[ComparesValues]),
        (core::nullif, &[ComparesValues]),
        (core::coalesce, COALESCE),
        (core::nvl2, &[ReturnsArguments(1)]),
        (make_array::make_array_udf, &[ReturnsArguments(0)]),
        (min_max::array_min_udf, &[ComparesItems]),
        (min_max::array_max_udf, &[ComparesItems]),
        (datetime::date_part, &[ExtractsField]),
        (string::concat, &[Unchanged(Arguments::Texts)]),
    ];
    look_up(STOCK, function)
}

pub const COALESCE: Properties = &[FirstNotNull, ReturnsArguments(0), NeverFails, Unchanged(Arguments::Any)];

pub fn of_stock_aggregate(function: &AggregateUDF) -> Properties {
    const STOCK: Stock<AggregateUDF> = &[
        (aggregates::array_agg::array_agg_udaf, &[HandlesDistinct, OrderSensitive]),
        (aggregates::string_agg::string_agg_udaf, &[HandlesDistinct, OrderSensitive]),
        (aggregates::first_last::first_value_udaf, &[OrderSensitive, NullForNoRows]),
        (aggregates::first_last::last_value_udaf, &[OrderSensitive]),
        (aggregates::nth_value::nth_value_udaf, &[OrderSensitive]),
        (aggregates::count::count_udaf, &[HandlesDistinct]),
        (aggregates::bit_and_or_xor::bit_and_udaf, &[HandlesDistinct]),
        (aggregates::bit_and_or_xor::bit_or_udaf, &[HandlesDistinct]),
        (aggregates::bool_and_or::bool_and_udaf, &[HandlesDistinct]),
        (aggregates::bool_and_or::bool_or_udaf, &[HandlesDistinct]),
        (aggregates::median::median_udaf, &[ComparesValues, Interpolates]),
        (aggregates::percentile_cont::percentile_cont_udaf, &[HandlesDistinct, ComparesValues, Interpolates]),
        (
            datafusion_spark::function::aggregate::collect_set,
            &[HandlesDistinct, ComparesValues, CollectsValues],
        ),
    ];
    look_up(STOCK, function)
}

pub fn of_stock_window(function: &WindowUDF) -> Properties {
    const STOCK: Stock<WindowUDF> = &[
        (row_number::row_number_udwf, &[NumbersRows]),
        (rank::rank_udwf, &[RanksPeers, NumbersRows]),
        (rank::dense_rank_udwf, &[RanksPeers, NumbersRows]),
        (rank::percent_rank_udwf, &[RanksPeers]),
        (lead_lag::lead_udwf, &[Shifts(1)]),
        (lead_lag::lag_udwf, &[Shifts(-1)]),
        (cume_dist::cume_dist_udwf, &[RanksPeers]),
    ];
    look_up(STOCK, function)
}

fn look_up<F: PartialEq>(stock: Stock<F>, function: &F) -> Properties {
    stock.iter().find(|(known, _)| *known() == *function).map_or(&[], |(_, properties)| properties)
}
