//! Stands in for what the release's API lacks.

use distlock::Idempotent;
use distlock_tower::IdempotencyLayer;

/// The release runs a crashed key again without being asked to.
pub trait Repeatable: Sized {
    fn repeatable(self) -> Self {
        self
    }
}

impl Repeatable for Idempotent {}
impl Repeatable for IdempotencyLayer {}
