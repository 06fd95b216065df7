//! What makes two requests the same. The digest is stored, so this is a format.

use std::borrow::Cow;

use distlock::__private::Fingerprint;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use mime::Mime;

use super::grpc;
use crate::rejection::is_grpc;

/// A form with more fields, or a multipart body with more parts, counts as plain bytes. That bounds
/// the memory for sorting them.
const MAX_FIELDS: usize = 10_000;

/// Gives one form of a gRPC message, by its method's path.
pub(super) type Canonical = dyn Fn(&str, &[u8]) -> Option<Vec<u8>> + Send + Sync;

pub(super) fn of(parts: &Parts, body: &[u8], canonical: Option<&Canonical>) -> Fingerprint {
    let canonical = canonical.filter(|_| is_grpc(&parts.headers));
    let messages = canonical.and_then(|canonical| grpc_messages(parts, body, canonical));
    with_media(parts, media_type(declared(parts)), messages.as_deref().unwrap_or(body))
}

/// Version 0.1 took a media type with spaces around a `;` for plain bytes, and so the body too.
pub(super) fn as_stored_by_0_1(parts: &Parts, body: &[u8]) -> Option<Fingerprint> {
    let differs = parse(declared(parts)).is_none() && media_type(declared(parts)).is_some();
    differs.then(|| with_media(parts, None, body))
}

fn declared(parts: &Parts) -> &[u8] {
    parts.headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes())
}

fn parse(media: &[u8]) -> Option<Mime> {
    str::from_utf8(media).ok()?.parse().ok()
}

/// HTTP allows white space on both sides of a `;`, and empty parameters. The `mime` crate does not.
fn media_type(declared: &[u8]) -> Option<Mime> {
    parse(declared).or_else(|| {
        let pieces = declared.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        parse(&pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join(&b';'))
    })
}

/// The body with each message in its canonical form. `None` if one has none.
fn grpc_messages(parts: &Parts, body: &[u8], canonical: &Canonical) -> Option<Vec<u8>> {
    let mut reframed = Vec::new();
    for frame in grpc::frames(&grpc::binary(&parts.headers, body)?)? {
        let (grpc::MESSAGE, message) = frame else { return None };
        let message = canonical(parts.uri.path(), message)?;
        reframed.push(grpc::MESSAGE);
        reframed.extend(u32::try_from(message.len()).ok()?.to_be_bytes());
        reframed.extend(message);
    }
    Some(reframed)
}

fn with_media(parts: &Parts, media: Option<Mime>, body: &[u8]) -> Fingerprint {
    let uri = &parts.uri;
    // A nested router has taken its prefix off `parts.uri`.
    #[cfg(feature = "axum")]
    let uri =
        parts.extensions.get::<axum::extract::OriginalUri>().map_or(uri, |original| &original.0);

    let mut print = Fingerprint::default();
    print.add(parts.method.as_str()).add(uri.path());
    add_form(&mut print, uri.query().unwrap_or_default().as_bytes());

    let Some(media) = media else {
        print.add(declared(parts)).add("bytes").add(body);
        return print;
    };
    let charset =
        media.get_param(mime::CHARSET).map(|charset| charset.as_str().to_ascii_lowercase());
    let charset = charset.filter(|charset| !matches!(charset.as_str(), "utf-8" | "utf8"));
    let others =
        media.params().filter(|(name, _)| *name != mime::CHARSET && *name != mime::BOUNDARY);
    print.add(media.essence_str()).add(charset.as_deref().unwrap_or_default());
    print.add_fields(others.map(|(name, value)| (name.as_str(), value.as_str())).collect());

    if charset.is_none() && (media.subtype() == mime::JSON || media.suffix() == Some(mime::JSON)) {
        print.add_json(body);
    } else if charset.is_none() && media.subtype() == mime::WWW_FORM_URLENCODED {
        add_form(&mut print, body);
    } else if let Some(parts) = multipart(&media, body) {
        print.add("parts").add_fields(parts);
    } else {
        print.add("bytes").add(body);
    }
    print
}

/// Decoded to bytes: `form_urlencoded` decodes to text, which makes all invalid UTF-8 alike.
fn add_form(print: &mut Fingerprint, form: &[u8]) {
    let fields = || form.split(|&byte| byte == b'&').filter(|field| !field.is_empty());
    if fields().count() > MAX_FIELDS {
        print.add("bytes").add(form);
        return;
    }
    let decode = |text: Option<&[u8]>| {
        let spaced =
            text.unwrap_or_default().iter().map(|&byte| if byte == b'+' { b' ' } else { byte });
        Cow::from(percent_encoding::percent_decode(&spaced.collect::<Vec<_>>())).into_owned()
    };
    let pair = |field: &[u8]| {
        let mut halves = field.splitn(2, |&byte| byte == b'=');
        (decode(halves.next()), decode(halves.next()))
    };
    print.add("form").add_fields(fields().map(pair).collect());
}

/// Each part's name, and a digest of all its bytes. `None` if it is no multipart body.
///
/// Split here, because a parser passes over bytes, such as a repeated header, that another reads.
fn multipart<'a>(media: &Mime, body: &'a [u8]) -> Option<Vec<(&'a [u8], [u8; 32])>> {
    let boundary = media.get_param(mime::BOUNDARY).filter(|_| media.type_() == mime::MULTIPART)?;
    let delimiter = format!("\r\n--{boundary}");
    let (_preamble, mut rest) = split_once(body, delimiter.trim_start())?;
    let mut parts = Vec::new();
    while rest.trim_ascii_end() != b"--" {
        if parts.len() == MAX_FIELDS {
            return None;
        }
        let part;
        (part, rest) = split_once(rest, &delimiter)?;
        // Only a form's parts are told apart by name. In other kinds, their order counts.
        let name = field_name(part).filter(|_| media.subtype() == mime::FORM_DATA);
        parts.push((name.unwrap_or_default(), Fingerprint::default().add(part).finish()));
    }
    Some(parts)
}

/// It only groups the parts whose order counts, so a name that is cut short does no harm.
fn field_name(part: &[u8]) -> Option<&[u8]> {
    let (head, _) = split_once(part, "\r\n\r\n")?;
    let mut parameters = head.split(|byte| b";\r".contains(byte)).map(<[u8]>::trim_ascii);
    let name = parameters.find_map(|parameter| parameter.strip_prefix(b"name="))?;
    name.split(|&byte| byte == b'"').find(|text| !text.is_empty())
}

fn split_once<'a>(bytes: &'a [u8], at: &str) -> Option<(&'a [u8], &'a [u8])> {
    let start = memchr::memmem::find(bytes, at.as_bytes())?;
    Some((&bytes[..start], &bytes[start + at.len()..]))
}
