use distlock::distributed_lock;

pub struct Order {
    pub id: u64,
}

#[distributed_lock(key = "order_{#order.id}")]
async fn charge(order: Order) -> Result<u64, distlock::Error> {
    Ok(order.id)
}

fn main() {
    drop(charge(Order { id: 1 }));
}
