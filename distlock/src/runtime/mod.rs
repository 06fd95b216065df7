//! Where work runs when its caller cannot be relied on: it may be cancelled, block its thread, or
//! belong to a runtime that ends.

mod alarm;
mod background;
mod latch;

pub(crate) use alarm::Alarm;
pub(crate) use background::{Activity, Background, Errand, backoff};
pub(crate) use latch::Latch;
