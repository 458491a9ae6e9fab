//! Declares every setting once, in [`keys`], and lays the operator's and the clients' values over the defaults.

mod client;
mod home;
pub mod keys;
mod memory;
mod placeholders;
#[cfg(test)]
mod reference;
mod setting;
mod settings;
mod template;
mod value;

pub use client::{Effect, is_for_other_engines};
pub use home::{Home, private_mode};
pub use memory::{memory_budget, resident_memory};
pub use placeholders::placeholders;
pub use setting::{Declared, Scope, Setting};
pub use settings::{ConfError, Settings};
pub use template::Template;
pub use value::{
    Authentication, ComputeMode, Dialect, DoubleQuotes, EngineMode, Hidden, LogFormat, LogLevel, Optimizer,
    OverwriteMode, Period, Protocol, Routing, ShareLevel, StringFunctions, TimeZone, Value, ZooKeeperAuth,
};
