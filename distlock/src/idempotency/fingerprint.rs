//! Digests of what a caller asked for. They are stored, so how they are computed is a format.

use sha2::{Digest, Sha256};

use super::json;

/// SHA-256 over a sequence of parts, each with its length, so that no two sequences collide.
#[derive(Clone, Debug, Default)]
pub struct Fingerprint(Sha256);

impl Fingerprint {
    /// Adds one part.
    pub fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.0.update((part.len() as u64).to_be_bytes());
        self.0.update(part);
        self
    }

    /// Adds a text by its meaning if it is JSON, and else by its bytes.
    pub fn add_json(&mut self, text: &[u8]) -> &mut Self {
        match json::digest(text) {
            Some(digest) => self.add("json").add(digest),
            None => self.add("bytes").add(text),
        }
    }

    /// Adds named values. The order of those that share a name counts, and no other order does.
    pub fn add_fields<N: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        mut fields: Vec<(N, V)>,
    ) -> &mut Self {
        fields.sort_by(|(one, _), (other, _)| one.as_ref().cmp(other.as_ref()));
        self.add((fields.len() as u64).to_be_bytes());
        for (name, value) in fields {
            self.add(name).add(value);
        }
        self
    }

    /// The digest of the parts so far, after which it starts anew.
    pub fn finish(&mut self) -> [u8; 32] {
        self.0.finalize_reset().into()
    }

    /// As it is stored. `hex::encode` goes a character at a time, and takes longer than the digest.
    pub(super) fn finish_in_hex(&mut self) -> String {
        let mut digits = vec![0; 64];
        _ = hex::encode_to_slice(self.finish(), &mut digits);
        String::from_utf8(digits).unwrap_or_default()
    }
}
