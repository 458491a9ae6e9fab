//! Hashes that name content.

use sha2::{Digest, Sha256};

/// The first half of SHA-256, in hexadecimal.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}
