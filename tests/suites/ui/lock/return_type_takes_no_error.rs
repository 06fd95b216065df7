use distlock::distributed_lock;

#[distributed_lock(key = "coupon_<id>")]
async fn claim(id: u64) -> u64 {
    id
}

fn main() {
    drop(claim(1));
}
