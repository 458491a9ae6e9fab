//! Chooses the numeric type that keeps all the digits of a column's numbers.

use cubegate_storage::catalog::ColumnType;

/// A double keeps any number of this many significant digits.
const DOUBLE_DIGITS: usize = 15;

#[derive(Clone, Default)]
pub struct Digits {
    /// The most digits seen before the point, and after it.
    whole: usize,
    fraction: usize,
    has_exponent: bool,
    exceeds_double: bool,
    has_number: bool,
    has_special: bool,
    has_plus: bool,
    has_minus: bool,
}

fn significant(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    String::from_iter(mantissa.chars().filter(char::is_ascii_digit)).trim_matches('0').to_owned()
}

/// Whether a number could be a printed double. Programs print doubles with up to 17 digits, or with more that follow
/// from the bits.
fn is_double(number: &str) -> bool {
    let (digits, Ok(value)) = (significant(number), number.parse::<f64>()) else { return false };
    let printed = [format!("{value:e}"), format!("{value:.*e}", digits.len().clamp(1, 800) - 1)];
    printed.iter().any(|it| significant(it) == digits)
}

impl Digits {
    /// Takes note of a number, which is written as Arrow's cast reads it.
    pub fn observe(&mut self, number: &str) {
        let unsigned = number.trim_start_matches(['+', '-']);
        if unsigned.starts_with(char::is_alphabetic) {
            self.has_special = true;
            return;
        }
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let has_exponent = unsigned.contains(['e', 'E']);
        (self.whole, self.fraction) = (self.whole.max(whole.len()), self.fraction.max(fraction.len()));
        self.has_exponent |= has_exponent;
        self.exceeds_double |= unsigned.len() > DOUBLE_DIGITS && !self.exceeds_double && !is_double(unsigned);
        self.has_number = true;
        self.has_plus |= number.starts_with('+');
        self.has_minus |= number.starts_with('-');
    }

    /// Whole numbers with a plus and never a minus are telephone numbers rather than changes.
    pub fn are_codes(&self) -> bool {
        self.has_plus && !self.has_minus && self.fraction == 0 && !self.has_exponent
    }

    /// Returns the type for numbers that do not fit BIGINT. Longer whole numbers are ids, which stay text.
    pub fn column_type(&self) -> ColumnType {
        let is_whole = self.fraction == 0 && !self.has_exponent && self.whole > DOUBLE_DIGITS;
        if is_whole || !self.has_number {
            ColumnType::String
        } else if !self.exceeds_double {
            ColumnType::Double
        } else if self.whole + self.fraction <= 38 && !self.has_exponent && !self.has_special {
            ColumnType::Decimal(38, self.fraction as i8)
        } else {
            ColumnType::String
        }
    }
}
