//! Writes and reads dates by a [`DatePattern`].

use std::fmt::Write;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, TimeDelta, Timelike, Weekday};

use super::calendar::WeekMode;
use super::date_pattern::{DatePattern, Part, Piece};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

impl Part {
    fn of(self, moment: NaiveDateTime) -> i64 {
        match self {
            Self::Year => moment.year().into(),
            Self::YearOfCentury => moment.year().rem_euclid(100).into(),
            Self::Quarter => moment.quarter().into(),
            Self::Month => moment.month().into(),
            Self::Day => moment.day().into(),
            Self::DayOfYear => moment.ordinal().into(),
            Self::Weekday { sunday } if moment.weekday() == Weekday::Sun => sunday,
            Self::Weekday { .. } => moment.weekday().number_from_monday().into(),
            Self::Week(mode) => mode.number(moment.date()).1,
            Self::WeekYear(mode) => mode.number(moment.date()).0.into(),
            Self::Hour { of, zero } => {
                Some(i64::from(moment.hour()) % of).filter(|hour| *hour != 0).unwrap_or(zero)
            }
            Self::Minute => moment.minute().into(),
            Self::Second => moment.second().into(),
        }
    }

    fn most_digits(self) -> usize {
        match self {
            Self::Year | Self::WeekYear(_) => 4,
            Self::DayOfYear => 3,
            Self::Quarter | Self::Weekday { .. } => 1,
            _ => 2,
        }
    }
}

impl DatePattern {
    pub fn write(&self, zoned: DateTime<FixedOffset>) -> String {
        let mut text = String::new();
        let moment = zoned.naive_local();
        let name = |name: &'static str, is_full: bool| if is_full { name } else { &name[..3] };
        for piece in &self.pieces {
            let _ = match piece {
                Piece::Literal(literal) => text.write_str(literal),
                Piece::Number(part, width) => write!(text, "{:0width$}", part.of(moment)),
                Piece::Fraction(digits) => text.write_str(&format!("{:09}", moment.nanosecond())[..*digits]),
                Piece::MonthName { is_full } => {
                    text.write_str(name(MONTHS[moment.month0() as usize], *is_full))
                }
                Piece::WeekdayName { is_full } => {
                    text.write_str(name(WEEKDAYS[moment.weekday() as usize], *is_full))
                }
                Piece::OrdinalSuffix(part) => text.write_str(match part.of(moment) {
                    1 | 21 | 31 => "st",
                    2 | 22 => "nd",
                    3 | 23 => "rd",
                    _ => "th",
                }),
                Piece::Meridiem => text.write_str(if moment.hour() < 12 { "AM" } else { "PM" }),
                Piece::Era => text.write_str(if moment.year() > 0 { "AD" } else { "BC" }),
                Piece::Offset { separator, omits_zero_minutes, says_z } => {
                    let minutes = zoned.offset().local_minus_utc() / 60;
                    match (if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60) {
                        (_, 0, 0) if *says_z => text.write_str("Z"),
                        (sign, hours, 0) if *omits_zero_minutes => write!(text, "{sign}{hours:02}"),
                        (sign, hours, minutes) => write!(text, "{sign}{hours:02}{separator}{minutes:02}"),
                    }
                }
            };
        }
        text
    }

    /// Reads a text by the pattern. Returns its clock time, and its offset if it has one.
    pub fn read(&self, text: &str) -> Option<(NaiveDateTime, Option<FixedOffset>)> {
        let mut reader = Fields { rest: text, ..Fields::default() };
        for piece in &self.pieces {
            if self.is_mysql {
                reader.rest = reader.rest.trim_start();
                if reader.rest.is_empty() || matches!(piece, Piece::Literal(space) if space == " ") {
                    continue;
                }
            }
            reader.take(piece, self.is_mysql)?;
        }
        let is_whole = match self.is_mysql {
            true => !self.has_date() || reader.year.is_some() && reader.names_a_day(),
            false => reader.rest.is_empty(),
        };
        let moment =
            reader.moment().filter(|moment| is_whole && (self.is_mysql || reader.agrees_with(*moment)))?;
        Some((moment, reader.offset))
    }
}

#[derive(Default)]
struct Fields<'a> {
    rest: &'a str,
    year: Option<i32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    week: Option<(WeekMode, u32)>,
    weekday: Option<Weekday>,
    hour: u32,
    minute: u32,
    second: u32,
    nanosecond: u32,
    is_afternoon: Option<bool>,
    counts_to_24: bool,
    offset: Option<FixedOffset>,
}

impl Fields<'_> {
    /// Reads up to `most` digits, and returns their number and how many they were.
    fn digits(&mut self, most: usize) -> Option<(u32, usize)> {
        let count = self.rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        Some((digits.parse().ok()?, count))
    }

    /// Reads one of the names, whole or as its first `shortest` letters, and returns its position in `names`.
    fn one_of(&mut self, names: &[&str], shortest: usize) -> Option<usize> {
        let forms =
            names.iter().enumerate().flat_map(|(place, name)| [(place, *name), (place, &name[..shortest])]);
        let (place, name) = forms.into_iter().find(|(_, name)| {
            self.rest.get(..name.len()).is_some_and(|next| next.eq_ignore_ascii_case(name))
        })?;
        self.rest = &self.rest[name.len()..];
        Some(place)
    }

    fn take(&mut self, piece: &Piece, is_mysql: bool) -> Option<()> {
        match piece {
            Piece::Literal(literal) => self.rest = self.rest.strip_prefix(literal.as_str())?,
            Piece::Number(part, width) => {
                let (number, count) = self
                    .digits(part.most_digits().max(*width))
                    .filter(|(_, count)| is_mysql || count >= width)?;
                self.set(*part, number, count, is_mysql)?;
            }
            Piece::Fraction(most) => {
                self.nanosecond =
                    self.digits(*most).map(|(number, count)| number * 10_u32.pow(9 - count as u32))?
            }
            Piece::MonthName { .. } => self.month = Some(self.one_of(&MONTHS, 3)? as u32 + 1),
            Piece::WeekdayName { .. } => {
                self.weekday = Weekday::try_from(self.one_of(&WEEKDAYS, 3)? as u8).ok()
            }
            Piece::OrdinalSuffix(_) => drop(self.one_of(&["st", "nd", "rd", "th"], 2)?),
            Piece::Meridiem => self.is_afternoon = Some(self.one_of(&["AM", "PM"], 2)? == 1),
            Piece::Era => drop(self.one_of(&["AD"], 2)?),
            Piece::Offset { .. } => {
                let sign = [0, 1, -1][self.one_of(&["Z", "+", "-"], 1)?];
                let hours = if sign == 0 { 0 } else { self.digits(2)?.0 };
                self.rest = self.rest.strip_prefix(':').unwrap_or(self.rest);
                let minutes = hours * 60 + self.digits(2).map_or(0, |(minutes, _)| minutes);
                self.offset = Some(FixedOffset::east_opt(sign * minutes.cast_signed() * 60)?);
            }
        }
        Some(())
    }

    fn set(&mut self, part: Part, number: u32, digits: usize, is_mysql: bool) -> Option<()> {
        let in_century = number.cast_signed() + if is_mysql && number >= 70 { 1900 } else { 2000 };
        match part {
            Part::Year if is_mysql && digits <= 2 => self.year = Some(in_century),
            Part::YearOfCentury => self.year = Some(in_century),
            Part::Year | Part::WeekYear(_) => self.year = Some(number.cast_signed()),
            Part::Quarter => self.month = self.month.or(Some((number * 3).checked_sub(2)?)),
            Part::Month => self.month = Some(number),
            Part::Day => self.day = Some(number),
            Part::DayOfYear => self.day_of_year = Some(number),
            Part::Weekday { .. } => {
                self.weekday = Some(Weekday::try_from((number as u8 + 6) % 7).ok().filter(|_| number <= 7)?)
            }
            Part::Week(mode) => self.week = Some((mode, Some(number).filter(|week| *week <= 53)?)),
            Part::Hour { of, zero } => {
                self.counts_to_24 = of == 24;
                let hours = if zero == 0 { 0..of } else { 1..of + 1 };
                self.hour = hours.contains(&number.into()).then_some(number % of as u32)?;
            }
            Part::Minute => self.minute = number,
            Part::Second => self.second = number,
        }
        Some(())
    }

    /// Whether the fields that were read agree with the time. Java refuses fields that contradict each other.
    fn agrees_with(&self, moment: NaiveDateTime) -> bool {
        self.month.is_none_or(|month| month == moment.month())
            && self.day.is_none_or(|day| day == moment.day())
            && self.weekday.is_none_or(|weekday| weekday == moment.weekday())
            && self
                .is_afternoon
                .is_none_or(|is_afternoon| !self.counts_to_24 || is_afternoon == (self.hour >= 12))
    }

    fn names_a_day(&self) -> bool {
        self.month.and(self.day).or(self.day_of_year).is_some() || self.week.and(self.weekday).is_some()
    }

    fn moment(&self) -> Option<NaiveDateTime> {
        let year = self.year.unwrap_or(1970);
        let date = match (self.day_of_year, self.week.zip(self.weekday)) {
            (Some(day), _) => NaiveDate::from_yo_opt(year, day)?,
            (_, Some(((mode, week), weekday))) => {
                let first = mode.first_day_of(year)?;
                first
                    + TimeDelta::days(
                        (i64::from(week) - 1) * 7 + i64::from(weekday.days_since(first.weekday())),
                    )
            }
            _ => NaiveDate::from_ymd_opt(year, self.month.unwrap_or(1), self.day.unwrap_or(1))?,
        };
        let hour = if self.is_afternoon == Some(true) { self.hour % 12 + 12 } else { self.hour };
        date.and_hms_nano_opt(hour, self.minute, self.second, self.nanosecond)
    }
}
