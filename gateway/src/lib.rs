//! A [`cubegate_protocol::Backend`] that finds or launches each user's engine and relays to it.
//!
//! It keeps nothing that another gateway could not work out from a handle and the registry.

mod engines;
mod launch;
mod relay;
mod stop;

pub use launch::Launcher;
pub use relay::Gateway;

use cubegate_protocol::{Error, ErrorKind};

fn registry_failure(error: cubegate_ha::RegistryError) -> Error {
    ErrorKind::Unavailable.error(error.to_string())
}
