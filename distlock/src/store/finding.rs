//! What `distlock doctor` says of one part of a set-up.

pub(crate) struct Finding {
    pub(crate) topic: &'static str,
    pub(crate) grade: Grade,
    /// What was seen, and unless it is fine, how to mend it.
    pub(crate) text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Grade {
    Fine,
    /// distlock works, but more slowly, or with less protection.
    Warning,
    /// Calls fail, or promises are broken.
    Fault,
}

impl Grade {
    pub(crate) fn of(self, topic: &'static str, text: impl ToString) -> Finding {
        Finding { topic, grade: self, text: text.to_string() }
    }
}
