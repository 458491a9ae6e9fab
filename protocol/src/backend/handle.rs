//! Defines the signed handles that name a session or an operation, and the engine that has it.

use hmac::Mac;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{ErrorKind, Result, Secret, User};

/// A digest of an engine's id. It opens the id of each handle, so any gateway can find the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EngineTag([u8; 8]);

impl EngineTag {
    pub fn of(engine_id: &str) -> Self {
        let digest = Sha256::digest(engine_id);
        Self(std::array::from_fn(|index| digest[index]))
    }

    /// Reads the tag from the id of a handle.
    pub fn within(id: Uuid) -> Self {
        Self(std::array::from_fn(|index| id.as_bytes()[index]))
    }
}

/// Names a session or an operation. The signature binds the id to its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub id: Uuid,
    pub signature: [u8; 16],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionHandle(pub Handle);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperationHandle(pub Handle);

impl Handle {
    pub fn issue(engine: EngineTag, owner: &User, secret: &Secret) -> Self {
        let mut id = Uuid::new_v4().into_bytes();
        id[..8].copy_from_slice(&engine.0);
        Self::sign(Uuid::from_bytes(id), owner, secret)
    }

    pub fn sign(id: Uuid, owner: &User, secret: &Secret) -> Self {
        let signature = secret.mac(id.as_bytes(), owner).finalize().into_bytes();
        Self { id, signature: std::array::from_fn(|index| signature[index]) }
    }

    /// Returns the id if this handle was issued to `caller`.
    pub fn verify(&self, caller: &User, secret: &Secret) -> Result<Uuid> {
        match secret.mac(self.id.as_bytes(), caller).verify_truncated_left(&self.signature) {
            Ok(()) => Ok(self.id),
            Err(_) => {
                Err(ErrorKind::UnknownHandle
                    .error(format!("handle {} was not issued to user {caller}", self.id)))
            }
        }
    }

    pub fn engine(&self) -> EngineTag {
        EngineTag::within(self.id)
    }
}
