//! Spans, events and metrics. A recorder and a subscriber are global, so these tests have a process
//! of their own, and look at one run of one scenario.

mod scenario;

use std::collections::BTreeSet;

use scenario::{OBSERVED, SECRET};

#[test]
fn every_metric_is_recorded_with_templates_for_labels() {
    let expected = [
        ("distlock_idempotent_calls_total{outcome=claimed}", 7),
        ("distlock_idempotent_calls_total{outcome=mismatch}", 1),
        ("distlock_idempotent_calls_total{outcome=replayed}", 1),
        ("distlock_keys_failed_total{}", 4),
        ("distlock_keys_taken_over_total{}", 1),
        ("distlock_leases_lost_total{subject=idempotency}", 1),
        ("distlock_leases_lost_total{subject=lock}", 1),
        ("distlock_leases_lost_total{subject=queue}", 1),
        ("distlock_lock_acquires_total{lock=coupon_<id>,outcome=acquired}", 20),
        ("distlock_lock_acquires_total{lock=coupon_<id>,outcome=busy}", 1),
        ("distlock_lock_acquires_total{lock=seat_<id>,outcome=acquired}", 20),
        ("distlock_lock_acquires_total{lock=unlabelled,outcome=acquired}", 3),
        ("distlock_lock_hold_seconds{lock=coupon_<id>}", 20),
        ("distlock_lock_hold_seconds{lock=seat_<id>}", 20),
        ("distlock_lock_hold_seconds{lock=unlabelled}", 3),
        ("distlock_lock_wait_seconds{lock=coupon_<id>}", 21),
        ("distlock_lock_wait_seconds{lock=seat_<id>}", 20),
        ("distlock_lock_wait_seconds{lock=unlabelled}", 3),
        ("distlock_queue_deliveries_total{queue=orders,outcome=acknowledged}", 1),
        ("distlock_queue_deliveries_total{queue=orders,outcome=dead}", 2),
        ("distlock_queue_deliveries_total{queue=orders,outcome=delivered}", 4),
        ("distlock_queue_deliveries_total{queue=orders,outcome=retried}", 2),
        ("distlock_queue_deliveries_total{queue=workflows,outcome=acknowledged}", 1),
        ("distlock_queue_deliveries_total{queue=workflows,outcome=delivered}", 2),
        ("distlock_queue_deliveries_total{queue=workflows,outcome=retried}", 1),
        ("distlock_results_not_stored_total{}", 1),
        ("distlock_workflows_failed_total{workflow=checkout}", 1),
        ("distlock_workflows_resumed_total{workflow=checkout}", 1),
    ];
    // How often a failing call is tried depends on timing.
    let (failures, exact): (Vec<_>, Vec<_>) = OBSERVED
        .metrics
        .iter()
        .map(|(series, count)| (series.as_str(), *count))
        .partition(|(series, _)| series.contains("_failures_"));
    assert_eq!(exact, expected);
    assert_eq!(
        failures.iter().map(|(series, _)| *series).collect::<Vec<_>>(),
        [
            "distlock_release_failures_total{}",
            "distlock_renewal_failures_total{subject=idempotency}",
            "distlock_renewal_failures_total{subject=lock}",
            "distlock_renewal_failures_total{subject=queue}",
        ]
    );
}

#[test]
fn waiting_holding_renewal_trouble_and_loss_are_traced() {
    for parts in [
        ["distlock.wait", "coupon_7", "close"],
        ["distlock.hold", "coupon_7", "close"],
        ["distlock.step", "reserve", "close"],
        ["INFO", "a workflow is resumed", "attempts=2"],
        ["ERROR", "a workflow has failed its last attempt", "checkout"],
        ["DEBUG", "the wait for a lock ended", "busy"],
        ["DEBUG", "a hold on a lock ended", "coupon_<id>"],
        ["WARN", "a lease could not be renewed", "stuck"],
        ["WARN", "a lease was lost", "stuck"],
        ["WARN", "a lock could not be released", "unreleased"],
        ["WARN", "an idempotency key has failed", "returned an error"],
        ["WARN", "a new attempt takes over", "attempt=2"],
        ["WARN", "a message became a dead letter", "orders_7"],
    ] {
        let mut lines = OBSERVED.log.lines();
        let found = lines.any(|line| parts.iter().all(|part| line.contains(part)));
        assert!(found, "no line has {parts:?}:\n{}", OBSERVED.log);
    }
}

#[test]
fn no_payload_idempotency_key_or_credential_is_logged() {
    assert!(OBSERVED.log.contains(r#"subject="idempotency""#), "{}", OBSERVED.log);
    assert_eq!(OBSERVED.log.lines().find(|line| line.contains(SECRET)), None);
}

#[test]
fn the_docs_list_exactly_the_metrics_that_exist() {
    let words = include_str!("../../../docs/operations.md").split('`');
    let listed: BTreeSet<_> = words.filter(|word| word.starts_with("distlock_")).collect();
    let recorded = OBSERVED.metrics.keys().filter_map(|series| series.split('{').next());
    assert_eq!(listed, recorded.collect());
}
