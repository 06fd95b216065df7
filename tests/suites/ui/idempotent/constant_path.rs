use distlock::idempotent;

#[idempotent(key = order::KEY, scope = "charges")]
async fn ship(order: u64) -> Result<u64, distlock::Error> {
    Ok(order)
}

mod order {
    pub const KEY: &str = "order";
}

fn main() {
    drop((ship(1), order::KEY));
}
