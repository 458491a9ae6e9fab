//! Parses Java's and MySQL's date patterns into one form, a list of [`Piece`]s.

use cubegate_base::error::{Result, bail};

use super::calendar::WeekMode;

#[derive(Clone, Copy)]
pub enum Part {
    Year,
    YearOfCentury,
    Quarter,
    Month,
    Day,
    DayOfYear,
    /// The day of the week, where Monday is 1 and Sunday is `sunday`.
    Weekday {
        sunday: i64,
    },
    Week(WeekMode),
    WeekYear(WeekMode),
    /// The hour on a clock of `of` hours, whose first hour has the number `zero`.
    Hour {
        of: i64,
        zero: i64,
    },
    Minute,
    Second,
}

#[derive(Clone)]
pub enum Piece {
    Literal(String),
    /// A part as a number, padded with zeros to this width.
    Number(Part, usize),
    Fraction(usize),
    MonthName {
        is_full: bool,
    },
    WeekdayName {
        is_full: bool,
    },
    /// The suffix of an ordinal number, such as `st` in 1st.
    OrdinalSuffix(Part),
    Meridiem,
    Era,
    Offset {
        separator: &'static str,
        omits_zero_minutes: bool,
        says_z: bool,
    },
}

pub struct DatePattern {
    pub pieces: Vec<Piece>,
    /// Whether the pattern follows MySQL, which reads what it can, and takes 70 for 1970.
    pub is_mysql: bool,
}

const HOUR: Part = Part::Hour { of: 24, zero: 0 };
const HOUR_OF_TWELVE: Part = Part::Hour { of: 12, zero: 12 };

fn literal(text: impl ToString) -> Piece {
    Piece::Literal(text.to_string())
}

impl DatePattern {
    pub fn java(pattern: &str) -> Result<Self> {
        let mut pieces = Vec::new();
        let mut characters = pattern.chars().peekable();
        let mut is_quoted = false;
        while let Some(character) = characters.next() {
            match character {
                '\'' if characters.next_if_eq(&'\'').is_some() => pieces.push(literal('\'')),
                '\'' => is_quoted = !is_quoted,
                letter if letter.is_ascii_alphabetic() && !is_quoted => {
                    let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&letter)).count();
                    pieces.extend(java_letters(letter, count, pattern)?);
                }
                '%' if !is_quoted && characters.peek().is_some_and(char::is_ascii_alphabetic) => {
                    bail!(
                        Invalid,
                        "'{pattern}' is a pattern of MySQL's; this session takes Java's, such as yyyy-MM-dd HH:mm:ss"
                    )
                }
                '[' | ']' | '{' | '}' | '#' if !is_quoted => {
                    bail!(
                        Unsupported,
                        "the date pattern '{pattern}' has a {character}; put it in quotes if it is text"
                    )
                }
                other => pieces.push(literal(other)),
            }
        }
        if is_quoted {
            bail!(Invalid, "a quote in the date pattern '{pattern}' is not closed");
        }
        Ok(Self { pieces, is_mysql: false })
    }

    pub fn mysql(pattern: &str) -> Result<Self> {
        use Piece::*;
        let mut pieces = Vec::new();
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            let Some(letter) = (character == '%').then(|| characters.next()).flatten() else {
                pieces.push(literal(character));
                continue;
            };
            match letter {
                'r' => pieces.extend(Self::mysql("%h:%i:%s %p")?.pieces),
                'T' => pieces.extend(Self::mysql("%H:%i:%s")?.pieces),
                'D' => pieces.extend([Number(Part::Day, 1), OrdinalSuffix(Part::Day)]),
                _ => pieces.push(match letter {
                    'Y' => Number(Part::Year, 4),
                    'y' => Number(Part::YearOfCentury, 2),
                    'm' => Number(Part::Month, 2),
                    'c' => Number(Part::Month, 1),
                    'M' | 'b' => MonthName { is_full: letter == 'M' },
                    'd' => Number(Part::Day, 2),
                    'e' => Number(Part::Day, 1),
                    'j' => Number(Part::DayOfYear, 3),
                    'W' | 'a' => WeekdayName { is_full: letter == 'W' },
                    'w' => Number(Part::Weekday { sunday: 0 }, 1),
                    'U' => Number(Part::Week(WeekMode(0)), 2),
                    'u' => Number(Part::Week(WeekMode(1)), 2),
                    'V' => Number(Part::Week(WeekMode(2)), 2),
                    'v' => Number(Part::Week(WeekMode::ISO), 2),
                    'X' => Number(Part::WeekYear(WeekMode(2)), 4),
                    'x' => Number(Part::WeekYear(WeekMode::ISO), 4),
                    'H' => Number(HOUR, 2),
                    'k' => Number(HOUR, 1),
                    'h' | 'I' => Number(HOUR_OF_TWELVE, 2),
                    'l' => Number(HOUR_OF_TWELVE, 1),
                    'i' => Number(Part::Minute, 2),
                    's' | 'S' => Number(Part::Second, 2),
                    'f' => Fraction(6),
                    'p' => Meridiem,
                    other => literal(other),
                }),
            }
        }
        Ok(Self { pieces, is_mysql: true })
    }

    pub fn has_date(&self) -> bool {
        self.pieces
            .iter()
            .any(|piece| matches!(piece, Piece::Number(..) | Piece::MonthName { .. }) && !piece.is_of_time())
    }

    pub fn has_time(&self) -> bool {
        self.pieces.iter().any(Piece::is_of_time)
    }
}

impl Piece {
    fn is_of_time(&self) -> bool {
        matches!(self, Self::Number(Part::Hour { .. } | Part::Minute | Part::Second, _) | Self::Fraction(_))
    }
}

fn java_letters(letter: char, count: usize, pattern: &str) -> Result<Vec<Piece>> {
    use Piece::*;
    Ok(vec![match (letter, count) {
        ('y', 2) => Number(Part::YearOfCentury, 2),
        ('y', ..=6) => Number(Part::Year, count),
        ('Q' | 'q', ..=2) => Number(Part::Quarter, count),
        ('Q' | 'q', 3) => return Ok(vec![literal('Q'), Number(Part::Quarter, 1)]),
        ('Q' | 'q', 4) => {
            return Ok(vec![Number(Part::Quarter, 1), OrdinalSuffix(Part::Quarter), literal(" quarter")]);
        }
        ('M' | 'L', ..=2) => Number(Part::Month, count),
        ('M' | 'L', 3 | 4) => MonthName { is_full: count == 4 },
        ('d', ..=2) => Number(Part::Day, count),
        ('D', ..=3) => Number(Part::DayOfYear, count),
        ('E', ..=4) => WeekdayName { is_full: count == 4 },
        // `u` has Hive's meaning, the day of the week.
        ('u', 1) => Number(Part::Weekday { sunday: 7 }, 1),
        ('H', ..=2) => Number(HOUR, count),
        ('k', ..=2) => Number(Part::Hour { of: 24, zero: 24 }, count),
        ('h', ..=2) => Number(HOUR_OF_TWELVE, count),
        ('K', ..=2) => Number(Part::Hour { of: 12, zero: 0 }, count),
        ('m', ..=2) => Number(Part::Minute, count),
        ('s', ..=2) => Number(Part::Second, count),
        ('S', ..=9) => Fraction(count),
        ('a', 1) => Meridiem,
        ('G', ..=3) => Era,
        ('X' | 'x', ..=3) => Offset {
            separator: if count == 3 { ":" } else { "" },
            omits_zero_minutes: count == 1,
            says_z: letter == 'X',
        },
        ('Z', ..=3) => Offset { separator: "", omits_zero_minutes: false, says_z: false },
        ('Y' | 'w' | 'W', _) => bail!(
            Unsupported,
            "the date pattern '{pattern}' counts weeks with '{letter}'; write yyyy for the year, or use weekofyear"
        ),
        _ => bail!(
            Invalid,
            "the date pattern '{pattern}' has the unknown field '{}'",
            letter.to_string().repeat(count)
        ),
    }])
}
