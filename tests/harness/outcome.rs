//! Checking the errors that distlock returns.

use distlock::{Error, ErrorKind};

/// Asserts that `result` is an error of `kind`, and returns its text with that of its sources.
#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, kind: ErrorKind) -> String {
    let Err(error) = result else { panic!("expected {kind:?}, but the call succeeded") };
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&e| e.source());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    assert_eq!(error.kind(), kind, "{text}");
    text
}
