//! Durations, checked at compile time.

use std::time::Duration;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, Expr, Result};

use crate::literals::{literal, string};

const FORMS: &str =
    "write a number and a unit in quotes, as in \"500ms\", \"10s\", \"5m\" or \"24h\"";

/// An expression that is no literal is left to the compiler, and its range to the run.
pub(crate) fn expand(option: &str, value: &Expr) -> Result<TokenStream> {
    if literal(value).is_none() {
        return Ok(value.to_token_stream());
    }
    let refuse = |fault: String| Error::new_spanned(value, fault);
    let text =
        string(value).ok_or_else(|| refuse(format!("`{option}` is a duration: {FORMS}")))?.value();
    let duration = humantime::parse_duration(&text)
        .map_err(|_| refuse(format!("{text:?} is not a duration: {FORMS}")))?;
    let ttl_range = Duration::from_millis(100)..=Duration::from_secs(24 * 60 * 60);
    if text.contains('M') {
        Err(refuse("`M` means months: write `m` for minutes, or days as in \"30d\"".into()))
    } else if option == "ttl" && !ttl_range.contains(&duration) {
        Err(refuse("`ttl` must be from \"100ms\" to \"24h\"".into()))
    } else if option == "retain" && duration.is_zero() {
        Err(refuse("`retain` must be at least \"1ms\"".into()))
    } else {
        let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
        Ok(quote!(::core::time::Duration::new(#seconds, #nanos)))
    }
}
