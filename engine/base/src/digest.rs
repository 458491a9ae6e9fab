//! Computes the hashes that identify content.

use sha2::{Digest, Sha256};

/// Returns the first half of the bytes' SHA-256, in hexadecimal.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}
