//! The functions that datafusion-spark has. They take exact types, so each is listed with what to convert.

use datafusion::functions::string::octet_length;
use datafusion_spark::function::{array, collection, datetime, hash, map, math, string, url};

use super::builtin::Builtin;
use super::builtin::Kind::*;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::library(&["hour"], &[Clock], datetime::hour),
    Builtin::library(&["minute"], &[Clock], datetime::minute),
    Builtin::library(&["second"], &[Clock], datetime::second),
    Builtin::library(&["weekday"], &[Date], datetime::weekday),
    Builtin::library(&["monthname"], &[Date], datetime::monthname).hive(),
    Builtin::library(&["date_add", "dateadd"], &[Date, Int], datetime::date_add),
    Builtin::library(&["date_sub"], &[Date, Int], datetime::date_sub),
    Builtin::library(&["add_months"], &[Date, Int], datetime::add_months),
    Builtin::library(&["datediff", "date_diff"], &[Date, Date], datetime::date_diff),
    Builtin::library(&["last_day"], &[Date], datetime::last_day),
    Builtin::library(&["next_day"], &[Date, Text], datetime::next_day),
    Builtin::library(&["date_trunc"], &[Text, Clock], datetime::date_trunc),
    Builtin::library(&["trunc_date"], &[Date, Text], datetime::trunc),
    Builtin::library(&["unix_date"], &[Date], datetime::unix_date),
    Builtin::library(&["concat"], &[Text], string::concat).repeating(),
    Builtin::library(&["substring", "mid"], &[Text, BigInt, BigInt], string::substring).optional(1),
    Builtin::library(&["length"], &[Text], octet_length).mysql(),
    Builtin::library(&["elt"], &[BigInt, Text], string::elt).repeating(),
    Builtin::library(&["space"], &[Int], string::space),
    Builtin::library(&["soundex"], &[Text], string::soundex).hive(),
];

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
        math::round,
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
