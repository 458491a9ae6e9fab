//! Finds the quirks of a Parquet file's writer in its footer.

use std::sync::Arc;

use cubegate_base::error::Result;
use cubegate_functions::time::STORED_ZONE;
use cubegate_storage::catalog::Column;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use parquet::basic::{ConvertedType, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescriptor;

use crate::format::conform::Quirks;
use crate::format::julian::FIRST_GREGORIAN_DAY;
use crate::format::typed::Footer;

const SPARK_SCHEMA: &str = "org.apache.spark.sql.parquet.row.metadata";

pub struct Writer<'a>(pub &'a ParquetMetaData);

impl Writer<'_> {
    fn note(&self, key: &str) -> Option<&str> {
        let found = self.0.file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == key)?;
        Some(found.value.as_deref().unwrap_or_default())
    }

    fn is_java(&self) -> bool {
        self.0.file_metadata().created_by().is_some_and(|name| name.starts_with("parquet-mr"))
    }

    /// Returns a field's leaf columns with their places. A nested field has several.
    fn leaves(&self, field: &Field) -> impl Iterator<Item = (usize, &ColumnDescriptor)> {
        let all = self.0.file_metadata().schema_descr().columns().iter().map(AsRef::as_ref).enumerate();
        all.filter(|(_, leaf): &(_, &ColumnDescriptor)| leaf.path().parts().first() == Some(field.name()))
    }

    fn chunks(&self, place: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        self.0.row_groups().iter().filter_map(move |group| group.columns().get(place))
    }

    /// Gives a zone to the INT96 timestamps that are instants. Spark and Hive write instants as INT96, while Impala and
    /// Arrow write what the clock shows.
    pub fn with_instants(&self, schema: &Schema) -> Schema {
        let is_int96 =
            |field: &Field| self.leaves(field).any(|(_, leaf)| leaf.physical_type() == Type::INT96);
        let fields = schema.fields().iter().map(|field| match field.data_type() {
            DataType::Timestamp(unit, None) if self.is_java() && is_int96(field) => Arc::new(
                Field::clone(field).with_data_type(DataType::Timestamp(*unit, Some(STORED_ZONE.into()))),
            ),
            _ => field.clone(),
        });
        Schema::new(Vec::from_iter(fields))
    }

    /// If a cast would not turn the field's values into the column's, returns the type to read them in, and the quirks
    /// to conform them by.
    pub fn conforming(
        &self,
        column: &Column,
        field: &Field,
        footer: &Footer,
    ) -> Result<Option<(DataType, Quirks)>> {
        let (found, quirks) = (footer.column_type(field)?, self.quirks(field));
        let needs_work = quirks != Quirks::default() || found.has_struct() && found != column.column_type;
        Ok(needs_work.then(|| (found.to_arrow(), quirks)))
    }

    fn quirks(&self, field: &Field) -> Quirks {
        let is_julian = self.leaves(field).any(|(place, leaf)| self.is_julian(place, leaf));
        let zone = self.note("org.apache.spark.timeZone").or(self.note("writer.time.zone")).unwrap_or("UTC");
        Quirks { julian_zone: is_julian.then(|| zone.to_owned()), ..Quirks::default() }
    }

    /// Whether a column may have days in the Julian calendar. Spark changed calendars in 3.0, and for INT96 in 3.1. It
    /// notes in the footer when it is told to keep the old one.
    fn is_julian(&self, place: usize, leaf: &ColumnDescriptor) -> bool {
        let (first_gregorian, mark) = match (leaf.physical_type(), leaf.converted_type()) {
            (Type::INT96, _) => ("3.1", "org.apache.spark.legacyINT96"),
            (_, ConvertedType::DATE | ConvertedType::TIMESTAMP_MILLIS | ConvertedType::TIMESTAMP_MICROS) => {
                ("3.0", "org.apache.spark.legacyDateTime")
            }
            _ => return false,
        };
        let is_old = match self.note("org.apache.spark.version") {
            Some(version) => version.find('.') == Some(1) && version < first_gregorian,
            None => self.is_java() && self.note(SPARK_SCHEMA).is_some(),
        };
        let is_recent = |chunk: &ColumnChunkMetaData| match chunk.statistics() {
            Some(Statistics::Int32(days)) => days.min_opt() >= Some(&FIRST_GREGORIAN_DAY),
            Some(Statistics::Int64(ticks)) => ticks.min_opt() >= Some(&0),
            _ => false,
        };
        (is_old || self.note(mark).is_some() || self.note("writer.date.proleptic") == Some("false"))
            && !self.chunks(place).all(is_recent)
    }

    /// Returns the most bytes that a row of these fields takes on average in any row group, once decompressed.
    pub fn row_bytes<'f>(&self, fields: impl Iterator<Item = &'f Field>) -> usize {
        let places = Vec::from_iter(fields.flat_map(|field| self.leaves(field).map(|(place, _)| place)));
        let of_groups = self.0.row_groups().iter().map(|group| {
            let sizes =
                places.iter().filter_map(|place| Some(group.columns().get(*place)?.uncompressed_size()));
            sizes.fold(0, i64::saturating_add) / group.num_rows().max(1)
        });
        of_groups.max().and_then(|bytes| bytes.try_into().ok()).unwrap_or(0)
    }
}
