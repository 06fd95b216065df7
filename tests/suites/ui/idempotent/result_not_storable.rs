use distlock::idempotent;

struct Receipt;

#[idempotent(key = "charge_<id>", scope = "charges")]
async fn charge(id: u64) -> Result<Receipt, distlock::Error> {
    Ok(Receipt)
}

fn main() {
    drop(charge(1));
}
