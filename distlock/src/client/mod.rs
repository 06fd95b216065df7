//! The client: the way in to everything else.

mod admin;
mod builder;
mod default;
mod handle;
mod target;
#[cfg(feature = "testing")]
mod test_store;

pub use self::builder::ClientBuilder;
pub use self::default::default_client;
pub use self::handle::Client;
pub use self::target::Target;
#[cfg(feature = "testing")]
pub use self::test_store::TestStore;
