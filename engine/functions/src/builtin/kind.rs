//! Defines the kinds of arguments: what a built-in function accepts in each position, and the type that it converts to.

use cubegate_base::dialect::SqlDialect;
use cubegate_base::rows::TIMESTAMP;
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Any simple value, as text. MySQL never reads bytes as text, so there they are refused.
    Text,
    /// Like `Text`, but never bytes. It is for a function that in Spark, too, would work on them as bytes.
    Characters,
    /// A text, for a library that needs it as a `Utf8View`.
    Viewed,
    /// A text, for a library that needs it as a `Utf8`.
    Packed,
    /// Bytes as they are, and any other simple value as text.
    TextOrBytes,
    /// Bytes, or the bytes of a text. In MySQL any other simple value gives the bytes of its text.
    Bytes,
    /// An array of simple values, as texts.
    Texts,
    TextOrTexts,
    Int,
    BigInt,
    /// Only an integer, where a text would mean something else.
    Whole,
    Double,
    /// A number as a decimal, which keeps all its digits if it is exact.
    Number,
    /// A number in its own type.
    Numeric,
    /// A number, in the type that it shares with the other operands.
    Operand,
    Truth,
    Date,
    /// A date or a timestamp, on the session's clock.
    Clock,
    /// Like `Clock`, but a timestamp that has a zone keeps it.
    Moment,
    /// An array of its own type.
    Sequence,
    /// An array of arrays.
    Sequences,
    /// An array whose items share a type with the call's other items.
    Items,
    /// A map whose keys share a type with the call's other items.
    Keyed,
    Item,
    /// The names of the result's fields, which the user does not write.
    Names,
    /// Any value but an array, a map or a struct, unconverted.
    Simple,
    /// Any value, unconverted. The library's function checks its type.
    Any,
}

/// Returns the type of an array's items, or `None` if the type is not an array.
pub fn item_type(given: &DataType) -> Option<&DataType> {
    use DataType::*;
    match given {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

pub fn array_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

/// Returns the types of a map's keys and values, or `None` if the type is not a map.
pub fn entry_types(given: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = given else { return None };
    let DataType::Struct(parts) = entries.data_type() else { return None };
    Some((parts.first()?.data_type(), parts.get(1)?.data_type()))
}

/// Returns the type that holds the values of both types, if there is one. It never turns another type into text.
pub fn shared_type(first: &DataType, second: &DataType) -> Option<DataType> {
    use DataType::*;
    let both = |test: fn(&DataType) -> bool| test(first) && test(second);
    match (first, second) {
        _ if first == second => Some(first.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        _ if both(DataType::is_numeric) && (first.is_floating() || second.is_floating()) => Some(Float64),
        (Date32, moment @ Timestamp(..)) | (moment @ Timestamp(..), Date32) => Some(moment.clone()),
        (Struct(first), Struct(second)) if first.len() == second.len() => {
            let fields = first.iter().zip(second).map(|(first, second)| {
                let shared = shared_type(first.data_type(), second.data_type())?;
                (first.name() == second.name()).then(|| Field::new(first.name(), shared, true))
            });
            fields.collect::<Option<_>>().map(Struct)
        }
        _ if both(DataType::is_numeric)
            || both(DataType::is_string)
            || both(DataType::is_binary)
            || both(|it| matches!(it, Timestamp(..))) =>
        {
            comparison_coercion(first, second)
        }
        _ => shared_type(item_type(first)?, item_type(second)?).map(array_of),
    }
}

impl Kind {
    /// Returns the type that an argument of this kind contributes to the type that it shares with other arguments.
    pub fn share_of(self, given: &DataType) -> Option<DataType> {
        match self {
            Self::Items => item_type(given).cloned(),
            Self::Keyed => entry_types(given).map(|(key, _)| key.clone()),
            Self::Item => Some(given.clone()),
            Self::Operand if given.is_numeric() => Some(given.clone()),
            Self::Operand => (given.is_string() || *given == DataType::Boolean).then_some(DataType::Float64),
            _ => None,
        }
    }

    pub fn type_for(self, given: &DataType, shared: &DataType, dialect: SqlDialect) -> Option<DataType> {
        use DataType::*;
        let is_loose = given.is_null() || given.is_string();
        let is_number = is_loose || given.is_numeric() || *given == Boolean;
        let is_simple = !given.is_nested();
        let item = item_type(given).or(given.is_null().then_some(given));
        let like = |kind: Self, given: &DataType| kind.type_for(given, shared, dialect);
        match (self, given) {
            (Self::Any | Self::Simple, Null) => Some(Utf8),
            (Self::Any | Self::Names, _) => Some(given.clone()),
            (_, Dictionary(_, values)) => like(self, values),
            (Self::Simple, _) => is_simple.then(|| given.clone()),
            (Self::Text | Self::Characters | Self::TextOrBytes, _) if given.is_string() => {
                Some(given.clone())
            }
            (Self::TextOrBytes | Self::Bytes, _) if given.is_binary() => Some(Binary),
            (Self::Text, _) if dialect == SqlDialect::Hive => is_simple.then_some(Utf8),
            (Self::Text | Self::Characters | Self::TextOrBytes, _) => {
                (is_simple && !given.is_binary()).then_some(Utf8)
            }
            (Self::Bytes, _) => (is_loose || is_simple && dialect == SqlDialect::Mysql).then_some(Binary),
            (Self::Viewed, _) => like(Self::Text, given).map(|_| Utf8View),
            (Self::Packed, _) => like(Self::Text, given).map(|_| Utf8),
            (Self::Texts, _) => like(Self::Text, item?).map(|_| array_of(Utf8View)),
            (Self::TextOrTexts, _) => like(Self::Text, given).or_else(|| like(Self::Texts, given)),
            (Self::Int, _) => is_number.then_some(Int32),
            (Self::BigInt, _) => is_number.then_some(Int64),
            (Self::Whole, _) => (given.is_null() || given.is_integer()).then_some(Int64),
            (Self::Numeric, _) if given.is_numeric() => Some(given.clone()),
            (Self::Numeric | Self::Double, _) => is_number.then_some(Float64),
            (Self::Operand, _) => is_number.then(|| if shared.is_null() { Float64 } else { shared.clone() }),
            (Self::Number, Decimal128(_, 0..)) => Some(given.clone()),
            (Self::Number, _) if given.is_integer() || *given == Boolean => Some(Decimal128(38, 0)),
            (Self::Number, _) => is_number.then_some(Decimal128(38, 15)),
            (Self::Truth, _) => matches!(given, Null | Boolean).then_some(Boolean),
            (Self::Date, Date32 | Date64 | Timestamp(..)) => Some(Date32),
            (Self::Date, _) => (is_loose || given.is_integer()).then_some(Date32),
            (Self::Moment, Timestamp(..)) => Some(given.clone()),
            (Self::Clock | Self::Moment, Timestamp(TimeUnit::Nanosecond, _) | Time64(_)) => {
                Some(Timestamp(TimeUnit::Nanosecond, None))
            }
            (Self::Clock | Self::Moment, Date32 | Date64 | Timestamp(..)) => Some(TIMESTAMP),
            (Self::Clock | Self::Moment, _) => is_loose.then_some(TIMESTAMP),
            (Self::Sequence, _) => item.cloned().map(array_of),
            (Self::Sequences, _) => like(Self::Sequence, item?).map(array_of),
            (Self::Items, _) => item.map(|_| array_of(shared.clone())),
            (Self::Keyed, _) => entry_types(given).map(|_| given.clone()),
            (Self::Item, _) => Some(shared.clone()),
        }
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::Text | Self::Characters | Self::Viewed | Self::Packed | Self::Names => "text",
            Self::TextOrBytes | Self::Bytes => "text or binary",
            Self::Texts => "an array of texts",
            Self::TextOrTexts => "text or an array of texts",
            Self::Int | Self::BigInt | Self::Double | Self::Number | Self::Numeric | Self::Operand => {
                "a number"
            }
            Self::Whole => "an integer",
            Self::Truth => "true or false",
            Self::Date | Self::Clock | Self::Moment => "a date or a timestamp",
            Self::Sequence | Self::Items => "an array",
            Self::Sequences => "an array of arrays",
            Self::Keyed => "a map",
            Self::Item | Self::Simple | Self::Any => "a single value",
        }
    }
}
