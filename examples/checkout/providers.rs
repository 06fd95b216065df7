//! Mocks of the warehouse, the card network, the carrier and the mail server, which count what they do.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};

use distlock_examples::Outcome;

/// No carrier goes there.
pub const NOWHERE: &str = "the moon";

#[derive(Clone)]
pub struct Providers(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    seen_keys: HashSet<String>,
    effects: Vec<&'static str>,
    crash_after: Option<&'static str>,
}

impl Providers {
    /// Their caller crashes once, just after this has taken effect.
    pub fn crashing_after(effect: Option<&'static str>) -> Self {
        Self(Arc::new(Mutex::new(Books { crash_after: effect, ..Books::default() })))
    }

    pub fn effects(&self) -> Vec<&'static str> {
        self.books().effects.clone()
    }

    pub async fn reserve(&self, key: String) -> Outcome {
        self.act("reserve", Some(key), "the warehouse reserves the item")
    }

    pub async fn restock(&self, key: String) -> Outcome {
        self.act("restock", Some(key), "the warehouse takes the item back")
    }

    pub async fn charge(&self, key: String, cents: u64) -> Outcome {
        self.act("charge", Some(key), &format!("the card network charges {cents} cents"))
    }

    pub async fn refund(&self, key: String, cents: u64) -> Outcome {
        self.act("refund", Some(key), &format!("the card network refunds {cents} cents"))
    }

    pub async fn ship(&self, key: String, address: &str) -> Outcome {
        if address == NOWHERE {
            println!("  the carrier fails");
            return Err("the carrier has no route".into());
        }
        self.act("ship", Some(key), "the carrier books a parcel")
    }

    pub async fn mail(&self) -> Outcome {
        self.act("mail", None, "the mail server sends a receipt")
    }

    fn act(&self, effect: &'static str, key: Option<String>, story: &str) -> Outcome {
        let mut books = self.books();
        if key.is_some_and(|key| !books.seen_keys.insert(key)) {
            println!("  {effect} is asked for again, and its provider knows the key");
            return Ok(());
        }
        books.effects.push(effect);
        println!("  {story}");
        if books.crash_after.take_if(|fatal| *fatal == effect).is_some() {
            drop(books);
            println!("  CRASH, before the step is recorded");
            // A panic that prints nothing.
            std::panic::resume_unwind(Box::new(()));
        }
        Ok(())
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.0.lock().expect("nothing panics with the books open")
    }
}
