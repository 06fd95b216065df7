use distlock::distributed_lock;

struct Order {
    id: u64,
}

#[distributed_lock(key = "order_<order.idd>")]
async fn claim(order: Order) -> Result<u64, distlock::Error> {
    Ok(order.id)
}

fn main() {
    drop(claim(Order { id: 1 }));
}
