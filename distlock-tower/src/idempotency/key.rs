//! Reads the key from its header.

use std::fmt;

use distlock::Error;
use http::{HeaderMap, HeaderName};

use crate::rejection::invalid;

/// A request's idempotency key, which the layer adds to its extensions. Pass it on to a payment
/// provider, with the caller's scope, so that it too can tell a retry.
///
/// A request with no key has none, so extract it as an `Option` unless the key is `required`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct IdempotencyKey(String);

impl IdempotencyKey {
    /// The key, without the header's quotes and escapes.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Leaves the key out, which is not for logs.
impl fmt::Debug for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyKey").finish_non_exhaustive()
    }
}

/// The IETF draft wants a quoted structured-field String, and Stripe's clients send bare text,
/// which is often no valid Token. Both are read, as the same key.
pub(super) fn read(
    headers: &HeaderMap,
    name: &HeaderName,
) -> Result<Option<IdempotencyKey>, Error> {
    let mut values = headers.get_all(name).into_iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(invalid(format!("the {name} header is repeated; send it once")));
    }
    let value = value.as_bytes().trim_ascii();
    let key = if value.starts_with(b"\"") {
        let item = sfv::Parser::new(value).parse::<sfv::Item>().ok();
        let key = item.as_ref().and_then(|item| item.bare_item.as_string());
        key.ok_or_else(|| invalid(format!("the {name} header is badly quoted")))?
            .as_str()
            .to_owned()
    } else {
        // With no spaces allowed, a repeated header that a proxy joined with ", " is refused too.
        let key = str::from_utf8(value).ok().filter(|_| value.iter().all(u8::is_ascii_graphic));
        let fault =
            || invalid(format!("the {name} header must be visible ASCII, or a quoted string"));
        key.ok_or_else(fault)?.to_owned()
    };
    distlock::__private::check_key(&key)?;
    Ok(Some(IdempotencyKey(key)))
}
