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
    /// What `"x"` means in SQL.
    DoubleQuotes { Identifier = "identifier", String = "string" }
}
choice! {
    /// How clients prove who they are.
    Authentication { None = "NONE", NoSasl = "NOSASL" }
}
choice! {
    /// Who shares an engine.
    ShareLevel { Connection = "CONNECTION", User = "USER", Group = "GROUP", Server = "SERVER" }
}
choice! {
    Protocol { ThriftBinary = "THRIFT_BINARY", ThriftHttp = "THRIFT_HTTP" }
}
choice! {
    ZooKeeperAuth { None = "NONE", Digest = "DIGEST" }
}
