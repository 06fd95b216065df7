//! `allocations URL` counts the allocations of an uncontended `run`, on every thread. It is a program
//! of its own, because counting slows the allocator.

use std::alloc::System;

use anyhow::{Context, Result};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const RUNS: u32 = 1000;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("give the URL of a Redis")?;
    let lock = distlock::Client::connect(url).await?.lock("counted");
    lock.run(async {}).await?;
    let region = Region::new(ALLOCATOR);
    for _ in 0..RUNS {
        lock.run(async {}).await?;
    }
    let made = region.change();
    println!("{}", (made.allocations + made.reallocations) as f64 / f64::from(RUNS));
    Ok(())
}
