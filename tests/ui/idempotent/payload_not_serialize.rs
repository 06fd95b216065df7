use distlock::idempotent;

struct Order(u64);

#[idempotent(key = "charge", payload = order)]
async fn charge(order: Order) -> Result<u64, distlock::Error> {
    Ok(order.0)
}

fn main() {
    drop(charge(Order(1)));
}
