//! Both versions in Redisson mode, which has exclusive locks only and no line.

use crate::contention::contend;
use crate::fleet::Fleet;
use crate::leases::*;
use crate::locks::*;

in_redisson_mode!(
    a_holder_excludes_and_tokens_rise,
    several_names_exclude_each_of_them,
    a_living_holder_keeps_a_lock_that_was_passed_to_it,
    a_killed_holders_lock_comes_back,
    a_paused_holder_is_fenced_off,
    a_fixed_lease_ends_for_its_holder_first,
    hold_at_least_outlasts_the_release,
    a_forced_release_tells_the_holder,
    a_crowd_loses_no_update,
);

async fn a_forced_release_tells_the_holder(fleet: &Fleet) {
    let (mut a, mut b) = fleet.pair().await;
    let token = a.acquire("stock ttl=3600000").await;
    b.expect("lock force stock", "true").await;
    a.does("lock lost stock").await;
    assert!(b.acquire("stock").await > token);
}

async fn a_crowd_loses_no_update(fleet: &Fleet) {
    // No turns are promised in this mode, so the tasks leave gaps.
    let tasks = ["stock rest=20", "stock ttl=4000 rest=20", "stock,ledger rest=20"];
    contend(fleet, &tasks, &tasks).await;
}
