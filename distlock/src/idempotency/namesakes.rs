//! Notices two annotated functions that share a default scope, and so each other's records.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::telemetry;

/// An annotated function that sets no `scope`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Function {
    /// The path of a type that is declared in its body.
    pub marker: &'static str,
    /// Its `Self`, if it is a method.
    pub receiver: Option<&'static str>,
    /// The text around the placeholders of its key.
    pub literals: &'static [&'static str],
}

impl Function {
    fn name(&self) -> String {
        let path = self.marker.rsplit_once("::").map_or(self.marker, |(path, _)| path);
        let path = path.trim_end_matches("::{{closure}}");
        self.receiver.map_or_else(|| path.to_owned(), |receiver| format!("{path} of {receiver}"))
    }

    /// Keys that begin or end differently are never the same.
    fn may_share_a_key_with(&self, other: &Self) -> bool {
        match (self.literals, other.literals) {
            ([ours], [theirs]) => ours == theirs,
            (ours, theirs) => {
                let (mut begin, mut end) =
                    (ours.first().zip(theirs.first()), ours.last().zip(theirs.last()));
                begin.take_if(|(a, b)| a.starts_with(**b) || b.starts_with(**a)).is_some()
                    && end.take_if(|(a, b)| a.ends_with(**b) || b.ends_with(**a)).is_some()
            }
        }
    }
}

/// The functions that one client has served, by scope. The program's text bounds their number.
#[derive(Default)]
pub(crate) struct Namesakes(Mutex<HashMap<String, Vec<Function>>>);

impl Namesakes {
    pub(crate) fn note(&self, scope: &str, function: Function) {
        let mut by_scope = self.0.lock();
        if by_scope.get(scope).is_some_and(|known| known.contains(&function)) {
            return;
        }
        let known = by_scope.entry(scope.to_owned()).or_default();
        let namesake = known.iter().find(|other| function.may_share_a_key_with(other)).copied();
        known.push(function);
        drop(by_scope);
        if let Some(other) = namesake {
            telemetry::scope_is_shared(scope, &other.name(), &function.name());
        }
    }
}
