//! Defines what a setting is: its key, its default, its type and who may set it.

use std::marker::PhantomData;

use crate::Value;

/// Who may give a setting its value. Each scope includes those above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The operator, for the whole server.
    Server,
    /// The operator, for one user.
    User,
    /// A client, when it connects.
    Login,
    /// A client at any time, but to no longer a duration than the operator gave it.
    Limit,
    /// A client at any time.
    Session,
}

/// What is known of a setting whatever its type.
#[derive(Debug)]
pub struct Declared {
    pub key: &'static str,
    pub default: &'static str,
    pub scope: Scope,
    pub meaning: &'static str,
    pub(crate) is_hidden: bool,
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
        let declared = Declared {
            key,
            default,
            scope,
            meaning,
            is_hidden: T::IS_HIDDEN,
            check: |text| T::parse(text).map(drop),
        };
        Self { declared, value: PhantomData }
    }
}
