//! A response that a person gives as the result of a request's key.

use clap::Args;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue};
use serde::de::IgnoredAny;

use super::failure::{Exit, Outcome};

#[derive(Args)]
pub(super) struct Response {
    /// For a request: the status of its response
    #[arg(long, required_unless_present = "value", value_parser = clap::value_parser!(u16).range(200..600))]
    status: Option<u16>,
    /// A header of that response, such as "content-type: application/json"; may be repeated
    #[arg(long, value_name = "NAME: VALUE", requires = "status")]
    header: Vec<String>,
    /// The body of that response
    #[arg(long, value_name = "TEXT", requires = "status")]
    body: Option<String>,
}

impl Response {
    pub(super) fn summary(&self) -> String {
        format!("{} with the body {}", self.status.unwrap_or_default(), self.body())
    }

    fn body(&self) -> &str {
        self.body.as_deref().unwrap_or_default()
    }

    /// In the form that the idempotency layer replays, which `docs/formats.md` describes.
    pub(super) fn encode(&self) -> Outcome<Vec<u8>> {
        const END_OF_FIELDS: [u8; 4] = [0; 4];
        let mut stored = self.status.unwrap_or_default().to_be_bytes().to_vec();
        for header in &self.header {
            let malformed = || Exit::Usage.because("--header takes a name, a colon and a value");
            let (name, value) = parse_header(header).ok_or_else(malformed)?;
            // The server frames the body, and could not send one that these describe wrongly.
            if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
                continue;
            } else if name == CONTENT_TYPE && value.as_bytes().starts_with(b"application/json") {
                check_json("--body", self.body())?;
            }
            for text in [name.as_ref(), value.as_bytes()] {
                stored.extend((text.len() as u32).to_be_bytes());
                stored.extend(text);
            }
        }
        let no_trailers = END_OF_FIELDS;
        stored.extend([END_OF_FIELDS, no_trailers].concat());
        stored.extend(self.body().as_bytes());
        Ok(stored)
    }
}

fn parse_header(header: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = header.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}

pub(super) fn check_json(option: &str, text: &str) -> Outcome {
    let parsed = serde_json::from_str::<IgnoredAny>(text).map(drop);
    parsed.map_err(|error| Exit::Usage.because(format!("{option} is not JSON: {error}")))
}
