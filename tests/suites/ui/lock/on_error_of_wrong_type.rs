use distlock::distributed_lock;

#[distributed_lock(key = "coupon_<id>", on_error = |_| "busy")]
async fn claim(id: u64) -> u64 {
    id
}

fn main() {
    drop(claim(1));
}
