//! Lists the functions that come from DataFusion or datafusion-spark. They take exact types, so each is listed with the
//! kinds to which its arguments are converted.

use datafusion::arrow::datatypes::DataType;
use datafusion::functions::regex::regexp_match;
use datafusion::functions::string::{contains, ends_with, lower, split_part, starts_with, upper};
use datafusion::functions::unicode::{find_in_set, reverse, strpos, translate};
use datafusion::functions_nested::reverse::array_reverse_udf;
use datafusion_spark::function::{datetime, string};

use super::arrays;
use super::growing::{btrim, lpad, ltrim, repeat, replace, rpad, rtrim, space, substr_index};
use crate::builtin::Kind::*;
use crate::builtin::{Builtin, item_type};
use crate::property::{Arguments, Property};

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::library(&["weekday"], &[Date], datetime::weekday)
        .declaring(&[Property::PartOfTime("day"), Property::Unchanged(Arguments::Times)]),
    Builtin::library(&["monthname"], &[Date], datetime::monthname).hive(),
    Builtin::library(&["date_add", "dateadd"], &[Date, Int], datetime::date_add)
        .declaring(&[Property::Unchanged(Arguments::Times)]),
    Builtin::library(&["date_sub"], &[Date, Int], datetime::date_sub)
        .declaring(&[Property::Unchanged(Arguments::Times)]),
    Builtin::library(&["add_months"], &[Date, Int], datetime::add_months)
        .declaring(&[Property::Unchanged(Arguments::Times)]),
    Builtin::library(&["datediff", "date_diff"], &[Date, Date], datetime::date_diff)
        .declaring(&[Property::Unchanged(Arguments::Times)]),
    Builtin::library(&["last_day"], &[Date], datetime::last_day)
        .declaring(&[Property::PartOfTime("month"), Property::Unchanged(Arguments::Times)]),
    Builtin::library(&["unix_date"], &[Date], datetime::unix_date),
    Builtin::library(&["concat"], &[Text], string::concat)
        .declaring(&[Property::Unchanged(Arguments::Texts)])
        .repeating()
        .unless_all(is_array, &arrays::CONCAT)
        .unless_all(
            DataType::is_binary,
            &Builtin::library(&["concat"], &[Bytes], string::concat).repeating(),
        ),
    Builtin::library(&["concat_ws"], &[Text, TextOrTexts], string::concat_ws).optional(1).repeating(),
    Builtin::library(&["substring", "mid"], &[TextOrBytes, BigInt, BigInt], string::substring)
        .declaring(&[Property::Unchanged(Arguments::Texts)])
        .optional(1),
    Builtin::library(&["substring_index", "substr_index"], &[Viewed, Viewed, BigInt], substr_index),
    Builtin::library(&["split_part"], &[Text, Text, BigInt], split_part),
    Builtin::library(&["reverse"], &[Characters], reverse)
        .unless(is_array, &Builtin::library(&["reverse"], &[Sequence], array_reverse_udf)),
    Builtin::library(&["upper", "ucase"], &[Text], upper)
        .declaring(&[Property::NeverFails, Property::Unchanged(Arguments::Texts)]),
    Builtin::library(&["lower", "lcase"], &[Text], lower)
        .declaring(&[Property::NeverFails, Property::Unchanged(Arguments::Texts)]),
    Builtin::library(&["btrim", "trim"], &[Text, Characters], btrim)
        .declaring(&[Property::Unchanged(Arguments::OneText)])
        .optional(1),
    Builtin::library(&["ltrim"], &[Text, Characters], ltrim)
        .declaring(&[Property::Unchanged(Arguments::OneText)])
        .optional(1),
    Builtin::library(&["rtrim"], &[Text, Characters], rtrim)
        .declaring(&[Property::Unchanged(Arguments::OneText)])
        .optional(1),
    Builtin::library(&["lpad"], &[Characters, BigInt, Text], lpad).optional(1),
    Builtin::library(&["rpad"], &[Characters, BigInt, Text], rpad).optional(1),
    Builtin::library(&["repeat"], &[Text, BigInt], repeat),
    Builtin::library(&["replace"], &[Text, Text, Text], replace)
        .declaring(&[Property::Unchanged(Arguments::Texts)]),
    Builtin::library(&["translate"], &[Text, Packed, Packed], translate),
    Builtin::library(&["strpos", "instr"], &[Text, Text], strpos),
    Builtin::library(&["contains"], &[Text, Text], contains),
    Builtin::library(&["starts_with", "startswith"], &[Text, Text], starts_with),
    Builtin::library(&["ends_with", "endswith"], &[Text, Text], ends_with),
    Builtin::library(&["find_in_set"], &[Viewed, Viewed], find_in_set),
    Builtin::library(&["regexp_match"], &[Viewed, Viewed, Viewed], regexp_match).optional(1),
    Builtin::library(&["elt"], &[BigInt, Characters], string::elt).repeating(),
    Builtin::library(&["space"], &[Int], space),
    Builtin::library(&["soundex"], &[Text], string::soundex).hive(),
];

fn is_array(given: &DataType) -> bool {
    item_type(given).is_some()
}
