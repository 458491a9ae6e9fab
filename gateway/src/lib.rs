//! The gateway is a [`cubegate_protocol::Backend`] that finds or launches each session's engine and relays to it.
//!
//! It keeps nothing that another gateway could not work out from a handle and the registry.

mod chores;
mod control;
mod engines;
pub mod kylin_import;
mod launch;
mod ldap;
mod link;
mod membership;
mod metrics;
mod placement;
mod places;
mod process;
mod relay;
mod rest;
mod sweep;
mod users;

pub use control::{Control, Running};
use cubegate_protocol::{Error, ErrorKind};
pub use ldap::Ldap;
pub use membership::Membership;
pub use process::Launcher;
use process::kill_if_local;
pub use relay::Gateway;
pub use rest::Rest;
pub use users::UsersFile;

fn registry_failure(error: cubegate_ha::RegistryError) -> Error {
    ErrorKind::Unavailable.error(error.to_string())
}
