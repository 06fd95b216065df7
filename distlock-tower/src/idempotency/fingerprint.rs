//! What makes two requests the same. The digest is stored, so this is a format.

use std::borrow::Cow;

use distlock::__private::Fingerprint;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use mime::Mime;

/// A form with more fields, or a multipart body with more parts, counts as plain bytes. That bounds
/// the memory for sorting them.
const MAX_FIELDS: usize = 10_000;

pub(super) fn of(parts: &Parts, body: &[u8]) -> Fingerprint {
    let uri = &parts.uri;
    // A nested router has taken its prefix off `parts.uri`.
    #[cfg(feature = "axum")]
    let uri =
        parts.extensions.get::<axum::extract::OriginalUri>().map_or(uri, |original| &original.0);

    let mut print = Fingerprint::default();
    print.add(parts.method.as_str()).add(uri.path());
    add_form(&mut print, uri.query().unwrap_or_default().as_bytes());

    let declared = parts.headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    let Some(media) = str::from_utf8(declared).ok().and_then(|text| text.parse::<Mime>().ok())
    else {
        print.add(declared).add("bytes").add(body);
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
