//! Functions that `macro_rules!` puts together.

use async_trait::async_trait;
use distlock::{Error, distributed_lock, idempotent};

use crate::support::{holds, memory};

type Held = Result<bool, Error>;

macro_rules! from_parts {
    ($(#[$meta:meta])* $vis:vis $name:ident($input:pat => $ty:ty) -> $ret:ty, $key:literal, $body:block) => {
        #[distributed_lock(key = $key, detach)]
        $(#[$meta])*
        $vis async fn $name($input: $ty) -> $ret $body
    };
}

macro_rules! from_item {
    ($key:expr, $item:item) => {
        #[idempotent(key = $key, scope = "items")]
        #[distributed_lock(key = $key)]
        $item
    };
}

macro_rules! from_method {
    ($id:ident, $body:block) => {
        #[async_trait]
        trait Method {
            #[distributed_lock(key = "method_<id>")]
            async fn method(&self, $id: u8) -> Held $body
        }
    };
}

from_parts!(private(id => u8) -> Held, "private_<id>", { Ok(holds("private_1")) });
from_parts!(borrowing(id => &str) -> Held, "borrowing_<id>", { Ok(holds("borrowing_1")) });
from_parts!(
    /// It has a comment.
    #[idempotent(key = "<id>", scope = "public")]
    pub(crate) public((id, _) => (u8, u8)) -> Result<bool, Error>,
    "public_<id>",
    { Ok(holds(&format!("public_{id}"))) }
);
from_item!(
    "item_<id>",
    /// It has a comment.
    pub async fn item(id: u8) -> Held {
        Ok(holds("item_1"))
    }
);
from_method!(id, { Ok(holds("method_1")) });
impl Method for () {}

#[tokio::test]
async fn each_kind_of_fragment_is_taken() -> Result<(), Error> {
    let client = memory().await;
    assert!(client.as_default(private(1)).await?);
    assert!(client.as_default(borrowing("1")).await?);
    assert!(client.as_default(public((1, 2))).await?);
    assert!(client.as_default(item(1)).await?);
    assert!(client.as_default(().method(1)).await?);
    Ok(())
}
