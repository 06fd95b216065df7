use distlock::idempotent;

#[idempotent(key = "order_<id>")]
async fn handle(id: u64) -> Result<u64, distlock::Error> {
    Ok(id)
}

fn main() {
    drop(handle(1));
}
