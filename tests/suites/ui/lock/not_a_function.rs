use distlock::distributed_lock;

#[distributed_lock(key = "coupon")]
struct Coupon;

fn main() {
    let _ = Coupon;
}
