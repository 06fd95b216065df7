use distlock::distributed_lock;

#[distributed_lock(key = "coupon_<ids>")]
async fn claim(ids: Vec<u64>) -> Result<usize, distlock::Error> {
    Ok(ids.len())
}

fn main() {
    drop(claim(vec![1]));
}
