//! Numbers as Redis reads and writes them.

use crate::reply::Reply;

/// Accepts only the shortest spelling: no plus sign, leading zero or `-0`.
pub(crate) fn parse_integer(word: &[u8]) -> Reply<i64> {
    let is_shortest = matches!(word, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    let parsed = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    parsed
        .filter(|_| is_shortest)
        .ok_or_else(|| "ERR value is not an integer or out of range".into())
}

pub(crate) fn add(value: i64, increment: i64) -> Reply<i64> {
    value.checked_add(increment).ok_or_else(|| "ERR increment or decrement would overflow".into())
}

pub(crate) fn parse_float(word: &[u8]) -> Option<f64> {
    str::from_utf8(word).ok()?.parse().ok().filter(|float: &f64| !float.is_nan())
}

/// C's `%.17g`.
pub(crate) fn format_float(float: f64) -> String {
    if !float.is_finite() {
        return float.to_string().to_lowercase();
    }
    if float.fract() == 0.0 && (1.0..1e17).contains(&float.abs()) {
        return (float as i64).to_string();
    }
    let scientific = format!("{float:.16e}");
    let (digits, exponent) = scientific.split_once('e').expect("an exponent");
    let exponent: i32 = exponent.parse().expect("a whole exponent");
    let trim = |decimal: &str| decimal.trim_end_matches('0').trim_end_matches('.').to_owned();
    if (-4..17).contains(&exponent) {
        trim(&format!("{float:.*}", (16 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trim(digits))
    }
}
