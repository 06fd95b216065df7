//! What a record says of its request, for the person who has to repair it.

use std::sync::Arc;

const MAX_LABEL_BYTES: usize = 256;

/// Where a key comes from, which decides the form of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Call,
    Http,
    Workflow,
}

impl Kind {
    /// This is a part of each record's id.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Http => "http",
            Self::Workflow => "workflow",
        }
    }
}

#[derive(Clone)]
pub(super) struct About {
    pub(super) kind: Kind,
    pub(super) label: Option<String>,
}

impl About {
    pub(super) fn of(kind: Kind) -> Self {
        Self { kind, label: None }
    }

    pub(super) fn set_label(&mut self, mut label: String) {
        let end = (0..=MAX_LABEL_BYTES.min(label.len())).rfind(|&end| label.is_char_boundary(end));
        label.truncate(end.unwrap_or_default());
        self.label = Some(label);
    }

    /// `holder` is the client's label.
    pub(super) fn encode(&self, holder: &str) -> Arc<[u8]> {
        serde_json::to_vec(&(self.kind.word(), &self.label, holder)).unwrap_or_default().into()
    }

    /// Gives the holder too.
    pub(super) fn decode(stored: &[u8]) -> Option<(Self, String)> {
        let (word, label, holder): (String, _, _) = serde_json::from_slice(stored).ok()?;
        let kind =
            [Kind::Call, Kind::Http, Kind::Workflow].into_iter().find(|it| it.word() == word)?;
        Some((Self { kind, label }, holder))
    }
}
