//! Describes Arrow's types as MySQL's column definitions.

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bytes::BufMut;
use mysql_common::constants::{ColumnFlags, ColumnType, StatusFlags};
use mysql_common::io::BufMutExt;
use opensrv_mysql::Column;

/// Strings compare by their bytes.
pub const UTF8MB4_BIN: u8 = 46;
const BINARY: u8 = 63;
/// Clients take the longest strings for `TEXT`. This says `VARCHAR(16383)`, which tools offer to group by.
const STRING_LENGTH: u32 = 16_383 * 4;
const FLOATING_POINT: u8 = 31;
/// MySQL cuts longer names of result columns here.
const LONGEST_NAME: usize = 256;

struct Description {
    column_type: ColumnType,
    length: u32,
    decimals: u8,
    collation: u8,
}

fn fraction_digits(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond | TimeUnit::Nanosecond => 6,
    }
}

fn describe(data_type: &DataType) -> Description {
    use ColumnType::*;
    use DataType::*;
    let binary =
        |column_type, length, decimals| Description { column_type, length, decimals, collation: BINARY };
    let fractional = |column_type, whole: u32, decimals: u8| {
        binary(column_type, whole + u32::from(decimals) + u32::from(decimals > 0), decimals)
    };
    let text = |column_type, length| Description { column_type, length, decimals: 0, collation: UTF8MB4_BIN };
    match data_type {
        Null => binary(MYSQL_TYPE_NULL, 0, 0),
        Boolean => binary(MYSQL_TYPE_TINY, 1, 0),
        Int8 => binary(MYSQL_TYPE_TINY, 4, 0),
        Int16 | UInt8 => binary(MYSQL_TYPE_SHORT, 6, 0),
        Int32 | UInt16 => binary(MYSQL_TYPE_LONG, 11, 0),
        Int64 | UInt32 => binary(MYSQL_TYPE_LONGLONG, 20, 0),
        UInt64 => binary(MYSQL_TYPE_NEWDECIMAL, 21, 0),
        Float16 | Float32 => binary(MYSQL_TYPE_FLOAT, 12, FLOATING_POINT),
        Float64 => binary(MYSQL_TYPE_DOUBLE, 22, FLOATING_POINT),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            let sign_and_whole = 1 + i32::from(*precision) - i32::from(*scale);
            fractional(MYSQL_TYPE_NEWDECIMAL, sign_and_whole.unsigned_abs(), (*scale).max(0).unsigned_abs())
        }
        Date32 | Date64 => binary(MYSQL_TYPE_DATE, 10, 0),
        Timestamp(unit, _) => fractional(MYSQL_TYPE_DATETIME, 19, fraction_digits(*unit)),
        Time32(unit) | Time64(unit) => fractional(MYSQL_TYPE_TIME, 10, fraction_digits(*unit)),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => binary(MYSQL_TYPE_BLOB, u32::MAX, 0),
        List(_) | LargeList(_) | FixedSizeList(..) | Map(..) | Struct(_) => text(MYSQL_TYPE_JSON, u32::MAX),
        Dictionary(_, values) => describe(values),
        _ => text(MYSQL_TYPE_VAR_STRING, STRING_LENGTH),
    }
}

pub fn column_type(data_type: &DataType) -> ColumnType {
    describe(data_type).column_type
}

fn name(field: &Field) -> &str {
    &field.name()[..field.name().floor_char_boundary(LONGEST_NAME)]
}

/// The last bytes of a column's definition.
fn ending(field: &Field) -> Vec<u8> {
    let Description { column_type, length, decimals, collation } = describe(field.data_type());
    let mut flags = ColumnFlags::empty();
    flags.set(ColumnFlags::BINARY_FLAG, collation == BINARY);
    flags.set(
        ColumnFlags::NUM_FLAG,
        field.data_type().is_numeric() || column_type == ColumnType::MYSQL_TYPE_TINY,
    );
    flags.set(ColumnFlags::BLOB_FLAG, length == u32::MAX);
    let mut ending = Vec::new();
    ending.put_u16_le(collation.into());
    ending.put_u32_le(length);
    ending.put_u8(column_type as u8);
    ending.put_u16_le(flags.bits());
    ending.put_slice(&[decimals, 0, 0]);
    ending
}

pub fn for_opensrv(schema: &Schema) -> Vec<Column> {
    let column = |field: &Field| Column {
        table: String::new(),
        column: name(field).to_owned(),
        coltype: column_type(field.data_type()),
        colflags: ColumnFlags::empty(),
    };
    schema.fields().iter().map(|field| column(field)).collect()
}

/// The right endings for opensrv's definitions of these columns, and for the packet that closes them.
pub fn amendments(schema: &Schema, status: StatusFlags) -> impl Iterator<Item = Vec<u8>> {
    let closing = (!schema.fields().is_empty()).then(|| status.bits().to_le_bytes().to_vec());
    schema.fields().iter().map(|field| ending(field)).chain(closing)
}

/// A definition in the reply to `COM_FIELD_LIST`.
pub fn listed_field(database: &str, table: &str, field: &Field) -> Vec<u8> {
    const NO_DEFAULT: u8 = 0xfb;
    let mut payload = Vec::new();
    for part in ["def", database, table, table, name(field), name(field)] {
        payload.put_lenenc_str(part.as_bytes());
    }
    payload.put_lenenc_str(&ending(field));
    payload.push(NO_DEFAULT);
    payload
}
