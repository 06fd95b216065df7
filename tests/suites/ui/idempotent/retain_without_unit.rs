use distlock::idempotent;

#[idempotent(key = "charge_<id>", retain = "24", scope = "charges")]
async fn charge(id: u64) -> Result<u64, distlock::Error> {
    Ok(id)
}

fn main() {
    drop(charge(1));
}
