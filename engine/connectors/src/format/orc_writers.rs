//! Finds the quirks of an ORC file's writer in its footer. orc-rust reads the footer, but keeps these parts to itself.

use std::error::Error;
use std::io::Read;

use orc_rust::compression::Decompressor;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{CalendarKind, Footer, StripeFooter, Type};
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use prost::Message;

use super::conform::Quirks;
use super::orc_tail::OrcFile;

const JAVA_WRITER: u32 = 0;

pub struct Writer {
    pub footer: Footer,
    zone: Option<String>,
}

impl Writer {
    pub fn of(file: &OrcFile, metadata: &FileMetadata) -> Result<Self, Box<dyn Error>> {
        let unpacked = |packed| {
            let mut bytes = Vec::new();
            Decompressor::new(packed, metadata.compression(), Vec::new())
                .read_to_end(&mut bytes)
                .map(|_| bytes)
        };
        let footer = Footer::decode(&unpacked(file.packed_footer())?[..])?;
        let has_times = footer.types.iter().any(|it| it.kind() == Kind::Timestamp);
        let zone = match metadata.stripe_metadatas().first().filter(|_| has_times) {
            Some(stripe) => {
                let packed = file.get_bytes(stripe.footer_offset(), stripe.footer_length())?;
                StripeFooter::decode(&unpacked(packed)?[..])?.writer_timezone
            }
            None => None,
        };
        Ok(Self { footer, zone })
    }

    /// Returns the type of the file's column at that place.
    fn column(&self, place: usize) -> Option<&Type> {
        self.footer.types.get(*self.footer.types.first()?.subtypes.get(place)? as usize)
    }

    /// Whether the column is Spark's TIMESTAMP_NTZ, which it writes as a count of microseconds.
    pub fn is_timestamp_ntz(&self, place: usize) -> bool {
        let mut notes = self.column(place).into_iter().flat_map(|column| &column.attributes);
        notes.any(|note| (note.key(), note.value()) == ("spark.sql.catalyst.type", "timestamp_ntz"))
    }

    /// Whether the Java library wrote the file. Only other writers store fractions of a second before 1970 as negative
    /// numbers.
    pub fn is_java(&self) -> bool {
        self.footer.writer() == JAVA_WRITER
    }

    pub fn quirks(&self, place: usize) -> Quirks {
        let is_julian = match self.footer.calendar() {
            CalendarKind::UnknownCalendar => self.is_java(),
            named => named == CalendarKind::JulianGregorian,
        };
        let kind = self.column(place).map(Type::kind);
        let zone = self.zone.as_deref().filter(|_| kind != Some(Kind::TimestampInstant)).unwrap_or("UTC");
        Quirks {
            julian_zone: (is_julian && !self.is_timestamp_ntz(place)).then(|| zone.to_owned()),
            has_clock_times: true,
            is_padded: kind == Some(Kind::Char),
        }
    }
}
