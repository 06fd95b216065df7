//! An attribute or a `run` adds a little to a future, however large that is.

use std::hint::black_box;

use distlock::{Client, Error, distributed_lock, idempotent};

const WORK: usize = 32 * 1024;
const ALLOWANCE: usize = 3 * 1024;

async fn work(id: u8) -> Result<u8, Error> {
    let buffer = [id; WORK];
    tokio::task::yield_now().await;
    Ok(black_box(&buffer)[0])
}

macro_rules! under_both {
    ($($name:ident($($option:ident)?) calls $inner:ident;)+) => {$(
        #[idempotent(key = "<id>", scope = stringify!($name), $($option)?)]
        #[distributed_lock(key = "name", $($option)?)]
        async fn $name(id: u8) -> Result<u8, Error> {
            $inner(id).await
        }
    )+};
}
under_both! {
    one_deep() calls work;
    two_deep() calls one_deep;
    three_deep(detach) calls two_deep;
    four_deep() calls three_deep;
}

#[tokio::test]
async fn no_wrapper_multiplies_its_work() -> Result<(), Error> {
    let client = Client::connect("memory://").await?;
    let (lock, once) = (client.lock("name"), client.idempotent("scope", "key"));
    for (wrappers, size) in [
        (1, size_of_val(&lock.run(work(1)))),
        (1, size_of_val(&once.run(work(1)))),
        (1, size_of_val(&client.as_default(work(1)))),
        (2, size_of_val(&one_deep(1))),
        (4, size_of_val(&two_deep(1))),
        (6, size_of_val(&three_deep(1))),
    ] {
        assert!(size <= WORK + wrappers * ALLOWANCE, "{size} bytes under {wrappers} wrappers");
    }
    Ok(())
}

#[tokio::test]
async fn a_waiter_carries_neither_its_work_nor_what_a_holder_needs() -> Result<(), Error> {
    let lock = Client::connect("memory://").await?.lock("name");
    assert!(size_of_val(&lock.run(work(1))) <= size_of_val(&lock.acquire()) + 64);
    Ok(())
}

/// The size of a future does not show the copies that a debug build makes on its stack.
#[test]
fn eight_attributes_run_on_a_quarter_of_a_threads_usual_stack() {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime
            .block_on(async { Client::connect("memory://").await?.as_default(four_deep(1)).await })
    };
    let thread = std::thread::Builder::new().stack_size(512 * 1024).spawn(run).unwrap();
    assert_eq!(thread.join().unwrap().unwrap(), 1);
}
