//! Every setting, declared once in [`keys`], and the layers of values laid over the defaults.

mod client;
mod home;
pub mod keys;
#[cfg(test)]
mod reference;
mod setting;
mod settings;
mod value;

pub use client::Effect;
pub use home::Home;
pub use setting::{Declared, Scope, Setting};
pub use settings::{ConfError, Settings};
pub use value::{
    Authentication, Dialect, DoubleQuotes, EngineMode, Hidden, LogFormat, LogLevel, Period, Protocol,
    Routing, ShareLevel, StringFunctions, TimeZone, Value, ZooKeeperAuth,
};
