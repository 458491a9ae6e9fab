//! Reads dates and timestamps without a pattern, as Spark's casts do: `2024-1-2 3:04` and `2024-01` are both whole.
//! MySQL's `20240102` and `20240102030405` are read too.

use std::ops::RangeInclusive;
use std::sync::Arc;

use chrono::{FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
use cubegate_base::error::{Result, failure};
use datafusion::arrow::array::{ArrayRef, AsArray, Date32Array, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Date32Type};

use super::zone::{Zone, ticks_of};

/// The text that is still to be read.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn new(text: &'a str) -> Self {
        Self(text.trim_matches(|it: char| it == ' ' || it.is_ascii_control()))
    }

    fn skips(&mut self, wanted: u8) -> bool {
        let is_next = self.0.as_bytes().first() == Some(&wanted);
        self.0 = &self.0[usize::from(is_next)..];
        is_next
    }

    fn digits(&self) -> usize {
        self.0.bytes().take_while(u8::is_ascii_digit).count()
    }

    /// Reads `count` digits as a number. The text must have that many, and `count` must be at most nine.
    fn take(&mut self, count: usize) -> u32 {
        let digits;
        (digits, self.0) = self.0.split_at(count);
        digits.bytes().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'))
    }

    fn number(&mut self, widths: RangeInclusive<usize>) -> Option<u32> {
        let count = self.digits();
        widths.contains(&count).then(|| self.take(count))
    }

    fn is_compact(&self) -> bool {
        matches!(self.0.len(), 8 | 14) && self.digits() == self.0.len()
    }

    /// Reads a date. Only a date that names its day may be followed by more text.
    fn date(&mut self) -> Option<NaiveDate> {
        if self.is_compact() {
            return NaiveDate::from_ymd_opt(self.take(4).cast_signed(), self.take(2), self.take(2));
        }
        let is_negative = !self.skips(b'+') && self.skips(b'-');
        // Whoever writes 202401 does not mean a year.
        let year = self.number(if self.digits() == self.0.len() { 4..=4 } else { 4..=5 })?.cast_signed();
        let mut next =
            || if self.0.is_empty() { Some(1) } else { self.skips(b'-').then(|| self.number(1..=2))? };
        let (month, day) = (next()?, next()?);
        NaiveDate::from_ymd_opt(if is_negative { -year } else { year }, month, day)
    }

    /// Reads a time of day. Only a time that names its second may be followed by more text.
    fn time(&mut self) -> Option<NaiveTime> {
        let hour = self.number(1..=2)?;
        let mut next =
            || if self.0.is_empty() { Some(0) } else { self.skips(b':').then(|| self.number(1..=2))? };
        let (minute, second, mut nanosecond) = (next()?, next()?, 0);
        if self.skips(b'.') {
            let count = self.digits().min(9);
            nanosecond = self.take(count) * 10_u32.pow(9 - count as u32);
            self.0 = &self.0[self.digits()..];
        }
        NaiveTime::from_hms_nano_opt(hour, minute, second, nanosecond)
    }

    /// Reads an offset such as `Z`, `-8`, `+0530` or `GMT+05:30`.
    fn offset(mut self) -> Option<FixedOffset> {
        self.0 = ["UTC", "GMT", "UT"].iter().find_map(|name| self.0.strip_prefix(name)).unwrap_or(self.0);
        if self.0.is_empty() || self.0 == "Z" {
            return FixedOffset::east_opt(0);
        }
        let sign = if self.skips(b'-') { -1 } else { self.skips(b'+').then_some(1)? };
        let is_compact = matches!(self.digits(), 4 | 6) && self.digits() == self.0.len();
        let mut seconds = 3600 * if is_compact { self.take(2) } else { self.number(1..=2)? };
        for length in [60, 1] {
            let count = match self.0 {
                "" => 0,
                _ if is_compact => self.take(2),
                _ => self.skips(b':').then(|| self.number(1..=2))??,
            };
            seconds += length * (count < 60).then_some(count)?;
        }
        FixedOffset::east_opt(sign * seconds.cast_signed())
            .filter(|_| self.0.is_empty() && seconds <= 18 * 3600)
    }
}

/// Reads a date, and ignores whatever follows a space or a `T`.
pub fn read_date(text: &str) -> Option<NaiveDate> {
    let mut rest = Rest::new(text);
    let is_compact = rest.is_compact();
    rest.date().filter(|_| is_compact || rest.0.is_empty() || rest.0.starts_with([' ', 'T']))
}

/// Reads a timestamp. Returns the time as it is written, and its offset if the text names a zone.
pub fn read_timestamp(text: &str) -> Option<(NaiveDateTime, Option<FixedOffset>)> {
    let mut rest = Rest::new(text);
    let is_compact = rest.is_compact();
    let date = rest.date()?;
    let clock = date.and_time(match rest.0 {
        "" => NaiveTime::MIN,
        _ if is_compact => NaiveTime::from_hms_opt(rest.take(2), rest.take(2), rest.take(2))?,
        _ => (rest.skips(b' ') || rest.skips(b'T')).then(|| rest.time())??,
    });
    let offset = match rest.0.trim_start() {
        "" => None,
        name if name.starts_with(['+', '-']) => Some(Rest(name).offset()?),
        name => Some(Rest(name).offset().or_else(|| Some(*Zone::named(name).ok()?.read(clock).offset()))?),
    };
    Some((clock, offset))
}

/// Reads a timestamp, and converts it to UTC if the text names a zone.
pub fn read_clock(text: &str) -> Option<NaiveDateTime> {
    read_timestamp(text).map(|(clock, offset)| offset.map_or(clock, |offset| clock - offset))
}

/// Casts texts to `to`, which is a date or a timestamp type.
pub fn cast_text(texts: &ArrayRef, to: &DataType, misfits_are_null: bool) -> Result<ArrayRef> {
    fn each<T, A: FromIterator<Option<T>>>(
        texts: &ArrayRef,
        misfits_are_null: bool,
        read: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<A> {
        let value = |text: &str| match read(text) {
            Err(fault) if !misfits_are_null => Err(failure!(Data, "'{text}' {fault}")),
            value => Ok(value.ok()),
        };
        let texts = cast(texts, &DataType::Utf8View)?;
        texts.as_string_view().iter().map(|text| text.map_or(Ok(None), value)).collect()
    }
    let DataType::Timestamp(unit, zone) = to else {
        let day = |text: &str| {
            read_date(text).map(Date32Type::from_naive_date).ok_or("is no date such as 2024-02-29")
        };
        return Ok(Arc::new(each::<_, Date32Array>(texts, misfits_are_null, day)?));
    };
    let zone = zone.as_deref().map(Zone::named).transpose()?;
    let ticks: Int64Array = each(texts, misfits_are_null, |text| {
        let moment = match (read_timestamp(text).ok_or("is no timestamp such as 2024-02-29 13:04:05")?, zone)
        {
            ((clock, Some(offset)), _) => clock - offset,
            ((clock, None), Some(zone)) => {
                zone.read_exactly(clock).ok_or("is a time that the zone's clock skips or repeats")?
            }
            ((clock, None), None) => clock,
        };
        ticks_of(moment, *unit).ok_or("is outside the years 1677 to 2262 of a TIMESTAMP(9)")
    })?;
    Ok(cast(&ticks, to)?)
}
