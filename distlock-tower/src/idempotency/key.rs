//! Reads the key from its header.

use distlock::Error;
use http::{HeaderMap, HeaderName};

use crate::rejection::invalid;

/// The IETF draft wants a quoted structured-field String, and Stripe's clients send bare text,
/// which is often no valid Token. Both are read, as the same key.
pub(super) fn read(headers: &HeaderMap, name: &HeaderName) -> Result<Option<String>, Error> {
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
    Ok(Some(key))
}
