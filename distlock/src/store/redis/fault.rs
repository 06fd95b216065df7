//! What each of Redis's failures means, and so whether it will pass or needs a person.
//!
//! An error's code decides. Only `ERR`, which says nothing, and the crate's own errors, which have
//! no code, are told apart by their wording.

use std::io;

use redis::{ErrorKind as RedisKind, RedisError, ServerErrorKind as Code, Value};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// The connection failed, so the command may have run.
    NoReply,
    /// The server cannot serve now, as when it is loading, busy or short of replicas.
    NotNow,
    OutOfMemory,
    /// The server is no longer a primary. A new connection may find the one that is.
    Demoted,
    BadLogin,
    BadCertificate,
    /// The ACL refuses a command, a key or a channel.
    Forbidden,
    /// The server lacks a command, or does not take it from a script.
    Unsupported,
    NoCluster,
    CrossSlot,
    WrongType,
    /// Any other `ERR`: the server dislikes the command's arguments, or has words of its own.
    Rejected,
}

/// The first that matches counts. Those that may go on to repeat a user's words come first.
const WORDINGS: &[(&str, Meaning)] = &[
    ("nknown command", Meaning::Unsupported),
    ("Unknown Redis command", Meaning::Unsupported),
    ("nknown subcommand", Meaning::Unsupported),
    ("not allowed from script", Meaning::Unsupported),
    ("bad lua script", Meaning::Unsupported),
    ("DB index", Meaning::Unsupported),
    ("SELECT is not allowed", Meaning::Unsupported),
    ("ACL failure", Meaning::Forbidden),
    ("user executing the script", Meaning::Forbidden),
    ("cluster support disabled", Meaning::NoCluster),
    ("same slot", Meaning::CrossSlot),
    // Kvrocks puts the code among its words.
    ("Invalid argument: WRONGTYPE", Meaning::WrongType),
    ("with replica instances", Meaning::Demoted),
    ("max number of clients", Meaning::NotNow),
    ("limit exceeded", Meaning::NotNow),
    ("non local key", Meaning::NotNow),
    ("cluster is down", Meaning::NotNow),
];

/// The cluster and sentinel clients repeat a node's error in one of their own, with no code.
const WORDINGS_WITH_NO_CODE: &[(&str, Meaning)] = &[
    ("NOAUTH", Meaning::BadLogin),
    ("WRONGPASS", Meaning::BadLogin),
    ("uthentication failed", Meaning::BadLogin),
    ("NOPERM", Meaning::Forbidden),
    // rustls's own verdicts, and the alerts that carry the server's.
    ("ertificate", Meaning::BadCertificate),
    ("alert: UnknownCA", Meaning::BadCertificate),
    ("alert: DecryptError", Meaning::BadCertificate),
    ("alert: HandshakeFailure", Meaning::BadCertificate),
];

/// The code of an error that stands for a broken connection where the cluster client would
/// otherwise send the command again by itself.
pub(super) const REPLY_LOST: &str = "REPLYLOST";

pub(super) fn meaning(error: &RedisError) -> Meaning {
    let by_wording = |table: &[(&str, Meaning)]| {
        let text = error.to_string();
        table.iter().find(|(words, _)| text.contains(words)).map(|(_, meaning)| *meaning)
    };
    match (error.kind(), error.code()) {
        (RedisKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
            Meaning::BadLogin
        }
        (RedisKind::Server(Code::ReadOnly | Code::MasterDown), _) | (_, Some("UNBLOCKED")) => {
            Meaning::Demoted
        }
        (RedisKind::Server(Code::NoPerm), _) => Meaning::Forbidden,
        (RedisKind::Server(Code::CrossSlot), _) => Meaning::CrossSlot,
        (RedisKind::Server(Code::ResponseError), _) => match inner_error(error) {
            Some(inner) => meaning(&inner),
            None => by_wording(WORDINGS).unwrap_or(Meaning::Rejected),
        },
        (_, Some("OOM")) => Meaning::OutOfMemory,
        (_, Some("WRONGTYPE")) => Meaning::WrongType,
        (_, Some(REPLY_LOST)) => Meaning::NoReply,
        // Such as LOADING, TRYAGAIN, CLUSTERDOWN, BUSY, NOREPLICAS and MISCONF.
        (_, Some(_)) => Meaning::NotNow,
        (_, None) => {
            by_wording(WORDINGS_WITH_NO_CODE).or(by_wording(WORDINGS)).unwrap_or(Meaning::NoReply)
        }
    }
}

/// Redis 6.2 puts the script's line before the code: `@user_script: 12: -READONLY ..`.
fn inner_error(error: &RedisError) -> Option<RedisError> {
    let (_, from_line) = error.detail()?.split_once("@user_script:")?;
    let (_, inner) = from_line.split_once(": ")?;
    Some(from_text(inner.trim_start_matches('-')))
}

/// The error behind one that [`classify`] has made.
pub(super) fn meaning_of(error: &Error) -> Option<Meaning> {
    std::error::Error::source(error)?.downcast_ref().map(meaning)
}

pub(super) fn classify(error: RedisError) -> Error {
    let context = match (error.kind(), meaning(&error)) {
        (RedisKind::InvalidClientConfig, _) => Error::config("the Redis settings are wrong"),
        (RedisKind::MasterNameNotFoundBySentinel, _) => {
            Error::unavailable("the sentinels know no working primary of that name")
        }
        (_, Meaning::BadLogin) if error.to_string().contains("NOAUTH") => {
            Error::config("Redis requires a password")
        }
        (_, Meaning::BadLogin) => Error::config("Redis refused the user name or password"),
        (_, Meaning::BadCertificate) => Error::config("a TLS certificate was refused"),
        (_, Meaning::NoCluster) => {
            Error::config("the server is not part of a cluster; use a redis:// URL")
        }
        (_, Meaning::Forbidden | Meaning::Unsupported | Meaning::WrongType) => {
            Error::config("Redis refused the request")
        }
        (_, Meaning::CrossSlot) => Error::config(
            "the keys are in different slots (CROSSSLOT); in Redisson mode a name's braces must \
             form a hash tag",
        ),
        (_, Meaning::Demoted) => {
            Error::unavailable("the server is a replica, which takes no writes")
        }
        (_, Meaning::OutOfMemory) => Error::unavailable("Redis is out of memory"),
        (_, Meaning::NoReply | Meaning::NotNow | Meaning::Rejected) => {
            Error::unavailable("Redis is unavailable")
        }
    };
    context.caused_by(error)
}

impl Meaning {
    /// Whether the server has answered, and would answer the same command the same way again.
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::Forbidden | Self::Unsupported | Self::WrongType | Self::Rejected)
    }
}

/// The error that a script has caught, and passes on as text.
pub(super) fn from_text(message: &str) -> RedisError {
    let first_word = message.split(' ').next().unwrap_or_default();
    let has_code = !first_word.is_empty() && first_word.bytes().all(|it| it.is_ascii_uppercase());
    let code = if has_code { "" } else { "ERR " };
    let reply = format!("-{code}{}\r\n", message.replace(['\r', '\n'], " "));
    match redis::parse_redis_value(reply.as_bytes()).and_then(Value::extract_error) {
        Err(error) => error,
        Ok(_) => io::Error::other(message.to_owned()).into(),
    }
}

/// The error that a script gave for one operation.
pub(super) fn from_script(message: &str) -> Error {
    match message.strip_prefix("REFUSED ") {
        Some(reason) => Error::config(reason.to_owned()),
        None => classify(from_text(message)),
    }
}

/// Whether the ACL has refused a key, as opposed to a command.
pub(super) fn is_forbidden_key(error: &Error) -> bool {
    meaning_of(error) == Some(Meaning::Forbidden) && error.to_string().contains(" key")
}

/// For the first command on a connection: whether the server will serve none on it.
pub(super) fn turns_away(error: &RedisError) -> bool {
    error.code().is_none()
        || meaning(error) == Meaning::BadLogin
        || error.to_string().contains("max number of clients")
}

/// Whether a command that was sent may have run, as it has not if the server sent an error.
pub(super) fn is_unanswered(error: &RedisError) -> bool {
    error.code().is_none_or(|code| code == REPLY_LOST)
}

/// Whether a connection broke, as opposed to being refused or falling silent.
pub(super) fn is_cut(error: &RedisError) -> bool {
    let broke = error.is_connection_dropped() && !error.is_connection_refusal();
    (broke && !error.is_timeout()) || error.code() == Some(REPLY_LOST)
}

pub(super) fn tags_ignored(user: &str) -> Error {
    Error::config(format!(
        "{user} needs its keys on one server, and the proxy in front of Redis ignores hash tags; \
         turn them on there"
    ))
}

pub(super) fn timed_out() -> RedisError {
    io::Error::new(io::ErrorKind::TimedOut, "no answer in time").into()
}

pub(super) fn cut() -> RedisError {
    io::Error::from(io::ErrorKind::BrokenPipe).into()
}

pub(super) fn parse<T: redis::FromRedisValue>(reply: Value) -> Result<T> {
    redis::from_redis_value(reply).map_err(|error| {
        Error::unavailable("Redis gave an answer that distlock cannot read").caused_by(error)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_decides_whatever_words_follow_it() {
        for (text, expected) in [
            ("NOREPLICAS Not enough good replicas to write.", Meaning::NotNow),
            ("MISCONF Errors writing to the AOF file: no certificate", Meaning::NotNow),
            ("THROTTLED unknown command rate", Meaning::NotNow),
            ("@user_script: 12: -MISCONF Errors writing to the AOF file", Meaning::NotNow),
            (
                "ERR Error running script (call to f_0): @user_script:3: @user_script: 3: -OOM no",
                Meaning::OutOfMemory,
            ),
            ("@user_script: 9: Unknown Redis command called from Lua", Meaning::Unsupported),
            ("ERR Unknown command called from script", Meaning::Unsupported),
            ("ERR WAIT cannot be used with replica instances.", Meaning::Demoted),
            ("ERR Invalid argument: WRONGTYPE Operation against a key", Meaning::WrongType),
            ("ERR Unsupported option READONLY", Meaning::Rejected),
            ("ERR Unsupported option ROOM\r\nWRONGPASS", Meaning::Rejected),
            ("", Meaning::Rejected),
        ] {
            assert_eq!(meaning(&from_text(text)), expected, "{text}");
        }
    }
}
