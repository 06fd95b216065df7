//! Layers that run each request under a lock.

mod generic;
mod layer;
mod names;
#[cfg(feature = "axum")]
mod path;
mod service;
mod streamed;

pub use self::generic::{ServiceLock, ServiceLockLayer};
pub use self::layer::LockLayer;
pub use self::names::Names;
#[cfg(feature = "axum")]
pub use self::path::PathValues;
pub use self::service::LockService;
