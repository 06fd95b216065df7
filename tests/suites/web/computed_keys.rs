//! Keys that are expressions, and lists of them.

use std::sync::atomic::{AtomicU32, Ordering};

use distlock::{Client, Error, ErrorKind, distributed_lock, idempotent};
use distlock_tests::assert_fails;

use crate::support::{held_names, memory};

struct Order {
    email: String,
    seats: Vec<u32>,
}

#[tokio::test]
async fn an_expression_is_evaluated_once_and_only_borrows() -> Result<(), Error> {
    static EVALUATED: AtomicU32 = AtomicU32::new(0);
    fn name_of(order: &Order) -> String {
        EVALUATED.fetch_add(1, Ordering::SeqCst);
        format!("user_{}", order.email.to_lowercase())
    }

    #[distributed_lock(key = name_of(&order), client = client, detach)]
    #[distributed_lock(key = [order.email, "all"], client = client)]
    #[distributed_lock(keys = order.seats.iter().map(|seat| format!("seat_{seat}")), client = client)]
    async fn reserve(client: Client, order: Order) -> Result<(Vec<String>, Order), Error> {
        Ok((held_names(&client).await, order))
    }

    let order = Order { email: "A@b".into(), seats: vec![2, 1, 2] };
    let (held, _) = reserve(memory().await, order).await?;
    assert_eq!(held, ["A@b", "all", "seat_1", "seat_2", "user_a@b"]);
    assert_eq!(EVALUATED.load(Ordering::SeqCst), 1);
    Ok(())
}

#[tokio::test]
async fn a_list_has_1_to_64_names() -> Result<(), Error> {
    #[distributed_lock(keys = names)]
    async fn owned(names: Vec<String>) -> Result<Vec<String>, Error> {
        Ok(names)
    }

    #[distributed_lock(keys = names)]
    async fn borrowed(names: &[&str]) -> Result<usize, Error> {
        Ok(names.len())
    }

    let (client, names) =
        (memory().await, |count| Vec::from_iter((0..count).map(|n: u8| n.to_string())));
    assert_eq!(client.as_default(owned(names(64))).await?.len(), 64);
    assert_fails(client.as_default(owned(names(65))).await, ErrorKind::Invalid);
    assert_fails(client.as_default(borrowed(&[])).await, ErrorKind::Invalid);
    Ok(())
}

#[tokio::test]
async fn a_literal_is_a_template_however_it_is_wrapped() -> Result<(), Error> {
    macro_rules! locked {
        ($name:ident, $id:ident, $option:ident = $key:expr) => {
            #[distributed_lock($option = $key, client = client)]
            async fn $name(client: &Client, $id: u8) -> Result<Vec<String>, Error> {
                Ok(held_names(client).await)
            }
        };
    }
    locked!(in_parentheses, id, key = ("a_<id>"));
    locked!(in_a_list, id, key = (["a_<id>"]));
    locked!(as_keys, id, keys = ["a_<id>"]);

    let client = &memory().await;
    for held in
        [in_parentheses(client, 7).await?, in_a_list(client, 7).await?, as_keys(client, 7).await?]
    {
        assert_eq!(held, ["a_7"]);
    }
    Ok(())
}

#[tokio::test]
async fn an_idempotency_key_can_be_computed() -> Result<(), Error> {
    #[idempotent(key = email.to_lowercase(), scope = "users")]
    async fn register(email: String) -> Result<String, Error> {
        Ok(email)
    }

    #[idempotent(key = format!("{id:03}"), scope = "numbers")]
    async fn double(id: u8) -> Result<u8, Error> {
        Ok(id * 2)
    }

    let client = memory().await;
    for (email, first) in [("A@b", "A@b"), ("a@B", "A@b"), ("c", "c")] {
        assert_eq!(client.as_default(register(email.into())).await?, first);
    }
    assert_eq!(client.as_default(double(7)).await?, 14);
    assert!(client.idempotent("numbers", "007").inspect().await?.is_some());
    Ok(())
}
