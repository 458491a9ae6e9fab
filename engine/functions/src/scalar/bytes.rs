//! Defines the functions that measure, encode and hash a text or its bytes.

use std::sync::Arc;

use base64::engine::general_purpose::{NO_PAD, STANDARD};
use base64::engine::{Engine, GeneralPurpose};
use cubegate_base::error::{Result, failure};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringViewArray};
use datafusion::arrow::compute::kernels::length::{bit_length, length};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::functions::{crypto, string as stock};
use datafusion_spark::function::{hash, math, string};

use crate::builtin::Builtin;
use crate::builtin::Kind::*;
use crate::builtin::returns::*;
use crate::property::Property;

/// Spark writes base 64 as MIME does, in lines of 76 characters.
const BYTES_IN_LINE: usize = 57;

pub static FUNCTIONS: &[Builtin] = &[
    Builtin::columns(&["octet_length"], &[TextOrBytes], INT, |it, _| Ok(length(&it[0])?)),
    Builtin::columns(&["bit_length"], &[TextOrBytes], INT, |it, _| Ok(bit_length(&it[0])?)),
    Builtin::library(&["character_length", "char_length", "length"], &[TextOrBytes], string::length)
        .declaring(&[Property::NeverFails]),
    Builtin::library(&["ascii"], &[Text], stock::ascii).hive(),
    Builtin::new(&["ascii"], &[Text], INT, |row| Ok(row.text(0).bytes().next().map_or(0, i32::from).into()))
        .mysql(),
    Builtin::columns(&["char", "chr"], &[BigInt], TEXT, |it, _| {
        let text = |number: i64| if number < 0 { String::new() } else { char::from(number as u8).into() };
        Ok(Arc::new(StringViewArray::from_iter(
            it[0].as_primitive::<Int64Type>().iter().map(|it| it.map(text)),
        )))
    })
    .hive(),
    Builtin::columns(&["char", "chr"], &[BigInt], TEXT, of_byte_values).repeating().mysql(),
    Builtin::library(&["hex"], &[TextOrBytes], math::hex)
        .unless(DataType::is_numeric, &Builtin::library(&["hex"], &[BigInt], math::hex))
        .unless(
            |given| *given == DataType::Boolean,
            &Builtin::library(&["hex"], &[BigInt], math::hex).mysql(),
        ),
    Builtin::library(&["unhex"], &[Text], math::unhex),
    Builtin::library(&["md5"], &[Bytes], crypto::md5),
    Builtin::library(&["sha1", "sha"], &[Bytes], hash::sha1),
    Builtin::library(&["sha2"], &[Bytes, Int], hash::sha2),
    Builtin::library(&["crc32"], &[Bytes], hash::crc32),
    Builtin::columns(&["base64"], &[Bytes], TEXT, |it, _| {
        let lines = |bytes: &[u8]| Vec::from_iter(bytes.chunks(BYTES_IN_LINE).map(|it| STANDARD.encode(it)));
        let texts = it[0].as_binary::<i32>().iter().map(|bytes| Some(lines(bytes?).join("\r\n")));
        Ok(Arc::new(StringViewArray::from_iter(texts)))
    }),
    Builtin::columns(
        &["unbase64"],
        &[Bytes],
        |_, _| DataType::Binary,
        |it, _| {
            let decoded = it[0].as_binary::<i32>().iter().map(|text| text.map(from_base64).transpose());
            Ok(Arc::new(decoded.collect::<Result<BinaryArray>>()?))
        },
    ),
];

/// Decodes base 64. As in MIME, characters outside its alphabet are skipped.
fn from_base64(text: &[u8]) -> Result<Vec<u8>> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));
    let mut kept =
        Vec::from_iter(text.iter().copied().filter(|it| it.is_ascii_alphanumeric() || b"+/=".contains(it)));
    while kept.pop_if(|last| *last == b'=').is_some() {}
    LENIENT.decode(kept).map_err(|_| failure!(Data, "'{}' is not base 64", String::from_utf8_lossy(text)))
}

/// Implements MySQL's `CHAR`, in which each number gives up to four bytes, and NULL gives none.
fn of_byte_values(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let texts = (0..arguments[0].len()).map(|row| {
        let numbers = arguments.iter().filter(|it| it.is_valid(row));
        let bytes = numbers.map(|it| it.as_primitive::<Int64Type>().value(row) as u32).flat_map(|number| {
            number.to_be_bytes().into_iter().skip((number.leading_zeros() as usize / 8).min(3))
        });
        String::from_utf8(bytes.collect())
            .map(Some)
            .map_err(|_| failure!(Data, "the bytes of char are not UTF-8"))
    });
    Ok(Arc::new(texts.collect::<Result<StringViewArray>>()?))
}
