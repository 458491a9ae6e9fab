//! Handles calendars, time zones and intervals, and reads and writes them as text.

mod calendar;
mod date_pattern;
mod date_text;
mod interval;
mod interval_casts;
mod interval_text;
mod iso_text;
mod zone;

pub use calendar::{DAY, SECOND, Unit, WeekMode, month_number, span_units};
pub use date_pattern::{DatePattern, Part, Piece};
pub use interval::{IntervalField, LENGTH, Lengths, is_interval, lengths, too_long};
pub use interval_casts::{cast_interval, counts_in, require_interval_cast, texts};
pub use interval_text::IntervalLiteral;
pub use iso_text::{cast_text, read_clock};
pub use zone::{STORED_ZONE, Zone, instant_at, out_of_range, seen_from, ticks_of, ticks_per_second};
