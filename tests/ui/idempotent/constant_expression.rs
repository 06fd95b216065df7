use distlock::idempotent;

#[idempotent(key = format!("id"))]
async fn claim(id: u64) -> Result<u64, distlock::Error> {
    Ok(id)
}

#[idempotent(key = concat!("charge_<", stringify!(id), ">"))]
async fn charge(id: u64) -> Result<u64, distlock::Error> {
    Ok(id)
}

mod order {
    pub const KEY: &str = "order";
}

#[idempotent(key = order::KEY)]
async fn ship(order: u64) -> Result<u64, distlock::Error> {
    Ok(order)
}

fn main() {
    drop((claim(1), charge(1), ship(1), order::KEY));
}
