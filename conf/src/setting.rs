use std::marker::PhantomData;

use crate::Value;

/// Who may give a setting its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The operator only, in the settings file or on the command line.
    Server,
    /// Also a client, for its own session.
    Session,
}

/// What is known of a setting whatever its type.
#[derive(Debug)]
pub struct Declared {
    pub key: &'static str,
    pub default: &'static str,
    pub scope: Scope,
    pub meaning: &'static str,
    pub(crate) check: fn(&str) -> Result<(), String>,
}

/// A setting whose values read as `T`.
pub struct Setting<T> {
    pub declared: Declared,
    value: PhantomData<fn() -> T>,
}

impl<T: Value> Setting<T> {
    pub(crate) const fn new(
        key: &'static str,
        default: &'static str,
        scope: Scope,
        meaning: &'static str,
    ) -> Self {
        let declared = Declared { key, default, scope, meaning, check: |text| T::parse(text).map(drop) };
        Self { declared, value: PhantomData }
    }
}
