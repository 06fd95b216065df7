use distlock::idempotent;

#[idempotent(key = format!("id"), scope = "charges")]
async fn claim(id: u64) -> Result<u64, distlock::Error> {
    Ok(id)
}

fn main() {
    drop(claim(1));
}
