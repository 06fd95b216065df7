use distlock::distributed_lock;

#[distributed_lock(key = "coupon_<id>", detach)]
async fn claim(id: &str) -> Result<usize, distlock::Error> {
    Ok(id.len())
}

fn main() {
    drop(claim("1"));
}
