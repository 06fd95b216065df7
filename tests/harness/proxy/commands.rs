//! Finds the names of the Redis commands in what a client sends.

/// Reads commands, which are RESP arrays of bulk strings, from bytes that arrive in any pieces.
#[derive(Default)]
pub(super) struct CommandReader {
    unread: Vec<u8>,
}

impl CommandReader {
    /// Returns the names of the commands that `bytes` completes. Other protocols yield none.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Vec<String> {
        self.unread.extend_from_slice(bytes);
        let mut names = Vec::new();
        let mut rest = self.unread.as_slice();
        while let Some((name, after)) = command(rest) {
            names.push(String::from_utf8_lossy(name).to_uppercase());
            rest = after;
        }
        self.unread = if rest.starts_with(b"*") { rest.to_vec() } else { Vec::new() };
        names
    }
}

fn command(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (words, rest) = length(b"*", bytes)?;
    let (name, mut rest) = word(rest)?;
    for _ in 1..words {
        (_, rest) = word(rest)?;
    }
    Some((name, rest))
}

fn word(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = length(b"$", bytes)?;
    let (word, rest) = rest.split_at_checked(size)?;
    Some((word, rest.strip_prefix(b"\r\n")?))
}

fn length<'a>(marker: &[u8], bytes: &'a [u8]) -> Option<(usize, &'a [u8])> {
    let bytes = bytes.strip_prefix(marker)?;
    let (digits, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\r')?);
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest.strip_prefix(b"\r\n")?))
}
