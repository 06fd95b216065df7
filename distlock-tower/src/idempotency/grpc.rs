//! The frames of a gRPC body: its messages, and in gRPC-Web also its trailers.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

/// A frame's first byte, for a message that is not compressed.
pub(super) const MESSAGE: u8 = 0;
const TRAILERS: u8 = 0x80;

fn has_media(headers: &HeaderMap, start: &str) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|media| media.as_bytes().starts_with(start.as_bytes()))
}

/// The body's frames as bytes. Its text form is pieces of base64, each with its own padding.
pub(super) fn binary<'a>(headers: &HeaderMap, body: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    if !has_media(headers, "application/grpc-web-text") {
        return Some(body.into());
    }
    let mut bytes = Vec::new();
    for quantum in body.chunks(4) {
        STANDARD.decode_vec(quantum, &mut bytes).ok()?;
    }
    Some(bytes.into())
}

/// Each frame's first byte and its content. `None` unless the body is whole frames.
pub(super) fn frames(mut body: &[u8]) -> Option<Vec<(u8, &[u8])>> {
    let mut frames = Vec::new();
    while let Some((&kind, rest)) = body.split_first() {
        let (length, rest) = rest.split_first_chunk()?;
        let content;
        (content, body) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        frames.push((kind, content));
    }
    Some(frames)
}

/// The trailers of a gRPC-Web response, which are its last frame.
pub(super) fn web_trailers(headers: &HeaderMap, body: &[u8]) -> Option<HeaderMap> {
    if !has_media(headers, "application/grpc-web") {
        return None;
    }
    let body = binary(headers, body)?;
    let (TRAILERS, lines) = frames(&body)?.pop()? else { return None };
    let mut trailers = HeaderMap::new();
    for line in lines.split(|&byte| byte == b'\n') {
        let mut halves = line.splitn(2, |&byte| byte == b':').map(<[u8]>::trim_ascii);
        if let (Some(Ok(name)), Some(Ok(value))) =
            (halves.next().map(HeaderName::from_bytes), halves.next().map(HeaderValue::from_bytes))
        {
            trailers.try_append(name, value).ok()?;
        }
    }
    Some(trailers)
}
