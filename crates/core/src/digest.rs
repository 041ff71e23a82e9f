//! Content hashes.

use sha2::{Digest, Sha256};

use crate::source_text::clean;

/// The SHA-256 of `bytes`, as 64 hexadecimal digits.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    let digest = Sha256::digest(bytes);
    let [high, low] = [0, 1].map(|half| u128::from_be_bytes(digest.as_chunks().0[half]));
    format!("{high:032x}{low:032x}")
}

/// The first 16 digits of [`digest`], for names and checksums.
pub fn short_digest(bytes: impl AsRef<[u8]>) -> String {
    digest(bytes)[..16].to_owned()
}

/// A digest of anything that serialises.
pub fn digest_of(value: &impl serde::Serialize) -> String {
    short_digest(serde_json::to_vec(value).expect("keys hold only text and numbers"))
}

/// The digest of a file that a program reads. In text, line ends and a byte-order mark do not count.
pub fn input_digest(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => digest(clean(text)),
        Err(_) => digest(bytes),
    }
}
