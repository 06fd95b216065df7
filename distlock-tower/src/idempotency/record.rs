//! A response as bytes: version 1 of the format in `docs/formats.md`.

use bytes::{Buf, BufMut, Bytes};
use http::header::{CONNECTION, HeaderName, HeaderValue};
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};

use super::buffer::Whole;
use crate::body::Body;

/// A cookie belongs to the first exchange, and the rest to its connection.
const NOT_REPLAYED: [&str; 9] = [
    "set-cookie",
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn encode(parts: &Parts, body: &Whole) -> Vec<u8> {
    let mut record = Vec::with_capacity(body.data.len() + 256);
    record.put_u16(parts.status.as_u16());
    put_fields(&mut record, &parts.headers);
    put_fields(&mut record, body.trailers.as_ref().unwrap_or(&HeaderMap::new()));
    record.put_slice(&body.data);
    record
}

fn put_fields(record: &mut Vec<u8>, fields: &HeaderMap) {
    let hop_by_hop = fields
        .get_all(CONNECTION)
        .into_iter()
        .flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    let dropped: Vec<&[u8]> =
        hop_by_hop.map(<[u8]>::trim_ascii).chain(NOT_REPLAYED.map(str::as_bytes)).collect();
    for (name, value) in fields {
        if !dropped.iter().any(|dropped| dropped.eq_ignore_ascii_case(name.as_ref())) {
            for text in [name.as_ref(), value.as_bytes()] {
                record.put_u32(text.len() as u32);
                record.put_slice(text);
            }
        }
    }
    record.put_u32(0);
}

/// The response for a retry, or `None` if the record is damaged.
pub(super) fn replay(record: Vec<u8>) -> Option<Response<Body>> {
    let mut record = Bytes::from(record);
    let status = StatusCode::from_u16(record.try_get_u16().ok()?).ok()?;
    let (mut headers, trailers) = (take_fields(&mut record)?, take_fields(&mut record)?);
    headers.try_insert("idempotent-replayed", HeaderValue::from_static("true")).ok()?;
    let mut response =
        Response::new(Body::whole(record, Some(trailers).filter(|fields| !fields.is_empty())));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Some(response)
}

fn take_fields(record: &mut Bytes) -> Option<HeaderMap> {
    let mut take = || {
        let length = record.try_get_u32().ok()? as usize;
        (length <= record.len()).then(|| record.split_to(length))
    };
    let mut fields = HeaderMap::new();
    while let name = take()?
        && !name.is_empty()
    {
        let value = HeaderValue::from_maybe_shared(take()?).ok()?;
        fields.try_append(HeaderName::from_bytes(&name).ok()?, value).ok()?;
    }
    Some(fields)
}
