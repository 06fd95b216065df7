use distlock::idempotent;

struct Receipt;

#[idempotent(key = "charge")]
async fn charge() -> Result<Receipt, distlock::Error> {
    Ok(Receipt)
}

fn main() {
    drop(charge());
}
