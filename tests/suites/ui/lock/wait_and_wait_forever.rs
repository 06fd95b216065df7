use distlock::distributed_lock;

#[distributed_lock(key = "coupon_<id>", wait = "1s", wait_forever)]
async fn claim(id: u64) -> Result<u64, distlock::Error> {
    Ok(id)
}

fn main() {
    drop(claim(1));
}
