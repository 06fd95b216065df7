//! The client that attributes use when they name none.

use distlock::{Client, Error, ErrorKind, distributed_lock};
use distlock_tests::assert_fails;

#[distributed_lock(key = "name", wait = "0s")]
async fn section() -> Result<(), Error> {
    Ok(())
}

/// One test, because installing is for the whole process and cannot be undone.
#[tokio::test]
async fn as_default_overrides_the_installed_client_inside_one_future() {
    let free = Client::connect("memory://").await.unwrap();
    // Its lock is taken, so `Busy` shows that this client was used.
    let taken = Client::connect("memory://").await.unwrap();
    let _guard = taken.lock("name").acquire().await.unwrap();

    assert!(assert_fails(section().await, ErrorKind::Config).contains("install"));
    free.as_default(section()).await.unwrap();
    assert_fails(section().await, ErrorKind::Config);

    taken.install().unwrap();
    assert_fails(section().await, ErrorKind::Busy);
    free.as_default(section()).await.unwrap();
    assert_fails(free.as_default(taken.as_default(section())).await, ErrorKind::Busy);
    let spawned = free.as_default(async { tokio::spawn(section()).await.unwrap() }).await;
    assert_fails(spawned, ErrorKind::Busy);

    assert_fails(free.install(), ErrorKind::Config);
    assert_fails(section().await, ErrorKind::Busy);
}
