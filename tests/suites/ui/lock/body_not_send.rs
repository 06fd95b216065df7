use distlock::distributed_lock;

#[distributed_lock(key = "coupon_<id>")]
async fn claim(id: u64) -> Result<u64, distlock::Error> {
    let shared = std::rc::Rc::new(id);
    std::future::ready(()).await;
    Ok(*shared)
}

fn main() {
    drop(claim(1));
}
