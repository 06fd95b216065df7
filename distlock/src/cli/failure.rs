//! Why a command has failed, and its exit code.

use crate::{Error, ErrorKind};

pub(super) type Outcome<T = ()> = Result<T, Failure>;

pub(super) struct Failure {
    pub(super) exit: Exit,
    pub(super) text: String,
}

/// Scripts depend on these numbers.
#[derive(Clone, Copy)]
pub(super) enum Exit {
    Fault = 1,
    Usage = 2,
    NotFound = 3,
    Refused = 4,
}

impl Exit {
    pub(super) fn because(self, text: impl ToString) -> Failure {
        Failure { exit: self, text: text.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error.kind() {
            ErrorKind::Invalid => Exit::Usage,
            ErrorKind::InProgress | ErrorKind::Mismatch => Exit::Refused,
            _ => Exit::Fault,
        };
        exit.because(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Exit::Fault.because(error)
    }
}
