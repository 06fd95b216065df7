//! The shop's business logic. It runs again from the top until it returns `Ok`.

use distlock::{attempt, step};
use distlock_examples::Outcome;
use serde::{Deserialize, Serialize};

use crate::providers::Providers;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub cents: u64,
    pub address: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Shipped,
    Refunded,
}

pub async fn checkout(shop: Providers, order: Order) -> Outcome<Ending> {
    // Each of these providers knows a repeat by its key.
    let [reserve, charge, ship, refund, restock] =
        ["reserve", "charge", "ship", "refund", "restock"].map(|name| step(name).repeatable());

    reserve.run(shop.reserve(reserve.key())).await?;
    charge.run(shop.charge(charge.key(), order.cents)).await?;
    let book_parcel = async {
        match shop.ship(ship.key(), &order.address).await {
            // To give up is a result too, so no later retry ships what was refunded.
            Err(_) if attempt().is_some_and(|attempt| attempt.is_last()) => Ok(false),
            booked => booked.map(|()| true),
        }
    };
    if !ship.run(book_parcel).await? {
        refund.run(shop.refund(refund.key(), order.cents)).await?;
        restock.run(shop.restock(restock.key())).await?;
        return Ok(Ending::Refunded);
    }
    // The mail server takes no key, so this runs at most once, and is no reason to stop.
    _ = step("mail").run(shop.mail()).await;
    Ok(Ending::Shipped)
}
