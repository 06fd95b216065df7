use distlock::distributed_lock;

#[distributed_lock(key = "coupon_<id>")]
async fn claim(id: u64) {
    println!("{id}");
}

fn main() {
    drop(claim(1));
}
