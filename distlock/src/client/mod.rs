//! The client: the way in to everything else.

mod admin;
mod builder;
mod default;
mod handle;
#[cfg(feature = "idempotency")]
mod records;
mod target;
#[cfg(feature = "testing")]
mod test_store;

pub use self::builder::ClientBuilder;
pub use self::default::default_client;
pub use self::handle::Client;
#[cfg(feature = "idempotency")]
pub use self::records::Record;
pub use self::target::Target;
#[cfg(feature = "testing")]
pub use self::test_store::TestStore;
