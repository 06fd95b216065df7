use distlock::distributed_lock;

struct SoldOut;

#[distributed_lock(key = "coupon_<id>")]
async fn claim(id: u64) -> Result<u64, SoldOut> {
    Ok(id)
}

fn main() {
    drop(claim(1));
}
