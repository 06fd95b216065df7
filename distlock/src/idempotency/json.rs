//! A digest of a JSON text that ignores how it is spelled: white space, string escapes and the
//! order of differently named members.
//!
//! `serde_json::Value` would round long numbers and drop repeated members, both of which can matter
//! to a handler, so this walks the text once `serde_json` has checked its syntax.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

const MAX_DEPTH: usize = 128;

/// `None` if the text is not JSON, or is nested too deeply.
pub(super) fn digest(text: &[u8]) -> Option<[u8; 32]> {
    let text = str::from_utf8(text).ok()?;
    serde_json::from_str::<serde::de::IgnoredAny>(text).ok()?;
    let mut hash = Sha256::new();
    Walker(text).value(&mut hash, MAX_DEPTH)?;
    Some(hash.finalize().into())
}

/// The rest of a valid text.
struct Walker<'a>(&'a str);

impl<'a> Walker<'a> {
    /// The first byte of the next token. In a valid text, commas and colons say nothing.
    fn peek(&mut self) -> Option<u8> {
        self.0 = self.0.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
        self.0.bytes().next()
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let token;
        (token, self.0) = self.0.split_at_checked(length)?;
        Some(token)
    }

    fn value(&mut self, hash: &mut Sha256, depth_left: usize) -> Option<()> {
        match self.peek()? {
            b'{' => self.object(hash, depth_left.checked_sub(1)?)?,
            b'[' => {
                let depth_left = depth_left.checked_sub(1)?;
                hash.update(self.take(1)?);
                while self.peek()? != b']' {
                    self.value(hash, depth_left)?;
                }
                hash.update(self.take(1)?);
            }
            b'"' => add_string(hash, &self.string()?),
            _ => {
                let length = self.0.find([' ', '\t', '\r', '\n', ',', ']', '}']);
                hash.update(self.take(length.unwrap_or(self.0.len()))?);
                hash.update(",");
            }
        }
        Some(())
    }

    fn object(&mut self, hash: &mut Sha256, depth_left: usize) -> Option<()> {
        hash.update(self.take(1)?);
        let mut members = Vec::new();
        while self.peek()? != b'}' {
            let (name, mut value) = (self.string()?, Sha256::new());
            self.value(&mut value, depth_left)?;
            members.push((name, value.finalize()));
        }
        // A stable sort: among repeats of one name, the order decides which a parser keeps.
        members.sort_by(|(one, _), (other, _)| one.cmp(other));
        for (name, value) in members {
            add_string(hash, &name);
            hash.update(value);
        }
        hash.update(self.take(1)?);
        Some(())
    }

    fn string(&mut self) -> Option<Cow<'a, str>> {
        let mut end = 1;
        loop {
            match self.0.as_bytes().get(end)? {
                b'"' => break,
                b'\\' => end += 2,
                _ => end += 1,
            }
        }
        let quoted = self.take(end + 1)?;
        if quoted.contains('\\') {
            serde_json::from_str(quoted).ok().map(Cow::Owned)
        } else {
            quoted.get(1..end).map(Cow::Borrowed)
        }
    }
}

fn add_string(hash: &mut Sha256, text: &str) {
    hash.update("\"");
    hash.update((text.len() as u64).to_be_bytes());
    hash.update(text);
}
