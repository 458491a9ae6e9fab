//! Defines the types that settings can have, and parses their values from text.

use std::num::NonZeroU16;
use std::time::Duration;

use bytesize::ByteSize;

/// A type that a setting can have. The error says what was expected.
pub trait Value: Sized {
    const IS_HIDDEN: bool = false;

    fn parse(text: &str) -> Result<Self, String>;
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Value for u16 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "a whole number from 0 to 65535".to_owned())
    }
}

impl Value for u64 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "a whole number that is not negative".to_owned())
    }
}

impl Value for NonZeroU16 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "a whole number from 1 to 65535".to_owned())
    }
}

impl Value for i32 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "a whole number".to_owned())
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        text.to_lowercase().parse().map_err(|_| "true or false".to_owned())
    }
}

impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(T::parse).collect()
    }
}

/// Text that clients never see.
pub struct Hidden(pub String);

impl Value for Hidden {
    const IS_HIDDEN: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

impl Value for ByteSize {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "a size such as 512MB or 4GiB".to_owned())
    }
}

impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        if let Ok(milliseconds) = text.parse() {
            return Ok(Duration::from_millis(milliseconds));
        }
        let days_of_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        text.parse::<jiff::Span>()
            .and_then(|span| span.to_duration(days_of_24_hours))
            .and_then(Duration::try_from)
            .map_err(|_| "a duration such as 30m, PT30M or a number of milliseconds".to_owned())
    }
}

/// A duration that is not zero.
pub struct Period(pub Duration);

impl Value for Period {
    fn parse(text: &str) -> Result<Self, String> {
        Some(Duration::parse(text)?)
            .filter(|length| !length.is_zero())
            .map(Self)
            .ok_or_else(|| "more than 0".to_owned())
    }
}

/// A name of the tz database, or an offset as `+HH:MM`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeZone(pub String);

impl Value for TimeZone {
    fn parse(text: &str) -> Result<Self, String> {
        let offset = || {
            let text = ["UTC", "GMT"].iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text);
            let (sign, clock) = text.split_at_checked(1).filter(|(sign, _)| ["+", "-"].contains(sign))?;
            let (hours, minutes) = clock.split_once(':').unwrap_or((clock, "0"));
            let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
            (hours <= 18 && minutes < 60).then(|| format!("{sign}{hours:02}:{minutes:02}"))
        };
        let named = chrono_tz::TZ_VARIANTS
            .iter()
            .map(|zone| zone.name())
            .find(|name| name.eq_ignore_ascii_case(text));
        let zone = offset().or(named.map(str::to_owned));
        zone.map(Self).ok_or_else(|| "a time zone such as UTC, Europe/Berlin or +02:00".to_owned())
    }
}

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),+ }

        impl $name {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }
        }

        impl Value for $name {
            fn parse(text: &str) -> Result<Self, String> {
                $(if text.eq_ignore_ascii_case($text) { return Ok(Self::$variant); })+
                Err(format!("one of {}", [$($text),+].join(", ")))
            }
        }
    };
}

choice! {
    /// Whether queries may, or must, be answered from cubes.
    Routing { Auto = "auto", Off = "off", Require = "require" }
}
choice! {
    /// Whether plans are improved before they run.
    Optimizer { On = "on", Off = "off" }
}
choice! {
    /// Where plans are computed.
    ComputeMode { Local = "local", Cluster = "cluster" }
}
choice! {
    /// Whose meaning applies where Hive and MySQL differ.
    Dialect { Hive = "hive", Mysql = "mysql" }
}
choice! {
    /// What `INSERT OVERWRITE` without `PARTITION` replaces in a partitioned table.
    OverwriteMode { Unset = "unset", Static = "static", Dynamic = "dynamic" }
}
choice! {
    StringFunctions { Spark = "spark", Postgres = "postgres" }
}
choice! {
    /// What `"x"` means in SQL.
    DoubleQuotes { Identifier = "identifier", String = "string" }
}
choice! {
    /// How clients prove who they are.
    Authentication { None = "NONE", NoSasl = "NOSASL", File = "FILE", Ldap = "LDAP" }
}
choice! {
    /// Who shares an engine.
    ShareLevel { Connection = "CONNECTION", User = "USER", Group = "GROUP", Server = "SERVER" }
}
choice! {
    /// Which jobs an engine runs.
    EngineMode { All = "all", Query = "query", Job = "job", Receiver = "receiver" }
}
choice! {
    Protocol { ThriftBinary = "THRIFT_BINARY", ThriftHttp = "THRIFT_HTTP", Mysql = "MYSQL", Rest = "REST" }
}
choice! {
    LogFormat { Text = "text", Json = "json" }
}
choice! {
    LogLevel { Error = "error", Warn = "warn", Info = "info", Debug = "debug" }
}
choice! {
    ZooKeeperAuth { Secret = "SECRET", None = "NONE", Digest = "DIGEST" }
}
