//! Judging the table that `flash_sale` prints.

use super::example::Ending;

const LOCKS: [&str; 2] = ["#[distributed_lock]", "LockLayer"];

/// The first figures in the table's row for `protection`.
fn row<const N: usize>(sale: &Ending, protection: &str) -> [u64; N] {
    let row = sale.output.lines().find_map(|line| line.strip_prefix(protection));
    let mut figures = row.unwrap_or_default().split_whitespace();
    std::array::from_fn(|_| {
        let figure = figures.next().and_then(|figure| figure.parse().ok());
        figure.unwrap_or_else(|| panic!("no row for {protection}: {sale:#?}"))
    })
}

pub fn assert_distlock_stops_the_overselling(sale: &Ending) {
    assert_eq!(sale.code, Some(0), "{sale:#?}");
    assert!(!sale.errors.contains("failed"), "{sale:#?}");
    let [sold_with_no_lock] = row(sale, "no lock");
    assert!(sold_with_no_lock > 1000, "{sale:#?}");
    for lock in LOCKS {
        assert_eq!(row(sale, lock), [1000], "{sale:#?}");
    }
}

pub fn assert_hang_ups_do_no_harm(sale: &Ending) {
    // Shown if the test fails.
    println!("{}{}", sale.errors, sale.output);
    assert_distlock_stops_the_overselling(sale);
    for lock in LOCKS {
        let [_sold, _oversold, hung_up, mid_sale, stalls, longest_pause_ms] = row(sale, lock);
        assert!(hung_up >= 360, "{lock}: about one in five of 2,000 should hang up");
        assert!(mid_sale >= 15, "{lock}: too few hung up in their turn to prove anything");
        // A busy machine pauses now and then. A lock that lingers would do so after each of them.
        assert!(stalls < mid_sale / 2, "{lock}: hang-ups stall the line");
        assert!(longest_pause_ms < 8_000, "{lock}: the line waited for a lease to run out");
    }
}
