use distlock::idempotent;

pub struct Order {
    pub id: u64,
}

#[idempotent(key = "charge_{order.id}", scope = "charges")]
async fn charge(order: Order) -> Result<u64, distlock::Error> {
    Ok(order.id)
}

fn main() {
    drop(charge(Order { id: 1 }));
}
