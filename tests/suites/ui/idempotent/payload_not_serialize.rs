use distlock::idempotent;

struct Order(u64);

#[idempotent(key = "charge_<id>", payload = order, scope = "charges")]
async fn charge(id: u64, order: Order) -> Result<u64, distlock::Error> {
    Ok(order.0)
}

fn main() {
    drop(charge(1, Order(1)));
}
