//! The functions that datafusion-spark has. They take exact types, so each is listed with what to convert.

use datafusion::arrow::datatypes::DataType;
use datafusion::functions::math as stock;
use datafusion::functions::string::{btrim, lower, ltrim, octet_length, replace, rtrim, upper};
use datafusion::functions::unicode::strpos;
use datafusion_spark::function::{array, collection, datetime, hash, map, math, string, url};

use super::builtin::Builtin;
use super::builtin::Kind::*;
use super::row::returns::BIGINT;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::library(&["weekday"], &[Date], datetime::weekday),
    Builtin::library(&["monthname"], &[Date], datetime::monthname).hive(),
    Builtin::library(&["date_add", "dateadd"], &[Date, Int], datetime::date_add),
    Builtin::library(&["date_sub"], &[Date, Int], datetime::date_sub),
    Builtin::library(&["add_months"], &[Date, Int], datetime::add_months),
    Builtin::library(&["datediff", "date_diff"], &[Date, Date], datetime::date_diff),
    Builtin::library(&["last_day"], &[Date], datetime::last_day),
    Builtin::library(&["unix_date"], &[Date], datetime::unix_date),
    // datafusion-spark's overflow unnoticed: round on decimals, and ceil and floor on large floats.
    Builtin::library(&["round"], &[Numeric, Int], math::round).optional(1).unless(
        DataType::is_decimal,
        &Builtin::library(&["round"], &[Numeric, Int], stock::round).optional(1),
    ),
    Builtin::library(&["ceil", "ceiling"], &[Numeric], math::ceil)
        .unless(is_inexact, &Builtin::library(&["ceil"], &[Numeric], stock::ceil)),
    Builtin::library(&["floor"], &[Numeric], math::floor)
        .unless(is_inexact, &Builtin::library(&["floor"], &[Numeric], stock::floor)),
    Builtin::library(&["truncate"], &[Numeric, BigInt], stock::trunc).unless(
        DataType::is_integer,
        &Builtin::new(&["truncate"], &[BigInt, Int], BIGINT, |row| {
            let unit = 10_i64.checked_pow(row.integer(1).min(0).unsigned_abs() as u32);
            Ok(unit.map_or(0, |unit| row.integer(0) / unit * unit).into())
        }),
    ),
    Builtin::library(&["concat"], &[Text], string::concat).repeating(),
    Builtin::library(&["substring", "mid"], &[Text, BigInt, BigInt], string::substring).optional(1),
    Builtin::library(&["length"], &[Text], octet_length).mysql(),
    Builtin::library(&["upper", "ucase"], &[Text], upper),
    Builtin::library(&["lower", "lcase"], &[Text], lower),
    Builtin::library(&["btrim", "trim"], &[Text, Text], btrim).optional(1),
    Builtin::library(&["ltrim"], &[Text, Text], ltrim).optional(1),
    Builtin::library(&["rtrim"], &[Text, Text], rtrim).optional(1),
    Builtin::library(&["replace"], &[Text, Text, Text], replace),
    Builtin::library(&["strpos", "instr"], &[Text, Text], strpos),
    Builtin::library(&["char"], &[BigInt], string::char),
    Builtin::library(&["elt"], &[BigInt, Text], string::elt).repeating(),
    Builtin::library(&["space"], &[Int], string::space),
    Builtin::library(&["soundex"], &[Text], string::soundex).hive(),
];

fn is_inexact(data_type: &DataType) -> bool {
    !data_type.is_integer() && !data_type.is_decimal()
}

/// Those whose own signatures take what users give.
pub fn unchanged() -> Vec<std::sync::Arc<datafusion::logical_expr::ScalarUDF>> {
    let functions = [
        array::spark_array_contains,
        array::slice,
        collection::size,
        hash::crc32,
        hash::sha1,
        hash::sha2,
        map::str_to_map,
        math::hex,
        math::pmod,
        math::unhex,
        string::base64,
        string::concat_ws,
        string::format_string,
        string::unbase64,
        url::parse_url,
        url::url_decode,
        url::url_encode,
    ];
    functions.iter().map(|function| function()).collect()
}
