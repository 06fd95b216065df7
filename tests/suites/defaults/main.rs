//! Two server processes with no option set, whose work charges a card and then fails. Callers
//! retry on both, and no key is charged twice.

mod service;

use distlock_tests::Fixture;

use crate::service::{Outcome, Payment, Service};

/// Runs each test on one Redis, and on PostgreSQL if asked for.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            on_both_stores!(@on $test: standalone);
            on_both_stores!(@on $test: #[ignore = "it needs PostgreSQL"] postgres);
        })+
    };
    (@on $test:ident: $(#[$ignore:meta])? $store:ident) => {
        $(#[$ignore])? #[tokio::test]
        async fn $store() -> super::Outcome {
            super::$test(&super::Fixture::$store().await).await
        }
    };
}

on_both_stores!(
    a_success_is_replayed,
    a_4xx_or_5xx_is_replayed,
    a_status_that_invites_a_retry_is_not_run_again,
    a_functions_err_is_not_run_again,
    a_panic_is_not_run_again,
    a_busy_lock_after_the_charge_is_not_run_again,
    work_whose_caller_hangs_up_finishes_and_is_replayed,
    cancelled_work_is_not_run_again,
    the_work_of_a_killed_process_is_not_run_again,
);

const GUARDS: [&str; 4] = ["layer", "attribute", "borrowing", "hand"];
const FUNCTIONS: [&str; 3] = ["attribute", "borrowing", "hand"];

async fn a_success_is_replayed(store: &Fixture) -> Outcome {
    let service = Service::start(store).await?;
    for guard in GUARDS {
        let payment = Payment::new(guard, "paid");
        let first = service.pay(&payment).await?;
        assert_eq!(first.status, 200, "{payment:?}");
        service.assert_retries_get(&payment, &first).await?;
    }
    Ok(())
}

async fn a_4xx_or_5xx_is_replayed(store: &Fixture) -> Outcome {
    let service = Service::start(store).await?;
    for status in [400, 402, 500, 502, 504] {
        let payment = Payment::new("layer", status);
        let first = service.pay(&payment).await?;
        assert_eq!(first.status, status);
        service.assert_retries_get(&payment, &first).await?;
    }
    Ok(())
}

async fn a_status_that_invites_a_retry_is_not_run_again(store: &Fixture) -> Outcome {
    let service = Service::start(store).await?;
    for status in [408, 429, 503] {
        let payment = Payment::new("layer", status);
        assert_eq!(service.pay(&payment).await?.status, status);
        service.assert_retries_are_indeterminate(&payment).await?;
    }
    Ok(())
}

async fn a_functions_err_is_not_run_again(store: &Fixture) -> Outcome {
    let service = Service::start(store).await?;
    for guard in FUNCTIONS {
        for status in [402, 500, 503] {
            let payment = Payment::new(guard, status);
            assert_eq!(service.pay(&payment).await?.status, status, "{payment:?}");
            service.assert_retries_are_indeterminate(&payment).await?;
        }
    }
    Ok(())
}

async fn a_panic_is_not_run_again(store: &Fixture) -> Outcome {
    let service = Service::start(store).await?;
    for guard in GUARDS {
        let payment = Payment::new(guard, "panic");
        let first = service.pay(&payment).await;
        assert!(first.is_err(), "a panic closes the connection, but {payment:?} got {first:?}");
        service.assert_retries_are_indeterminate(&payment).await?;
    }
    Ok(())
}

async fn a_busy_lock_after_the_charge_is_not_run_again(store: &Fixture) -> Outcome {
    let (service, client) = (Service::start(store).await?, store.client().await);
    for guard in GUARDS {
        for (ending, status) in [("points", 429), ("points-or-400", 400)] {
            let payment = Payment::new(guard, ending);
            let points = client.lock("points").acquire().await?;
            let first = service.pay(&payment).await?;
            assert_eq!((first.status, first.has_retry_after), (status, false), "{payment:?}");
            // A second run would now get through.
            points.release().await?;
            service.assert_retries_are_indeterminate(&payment).await?;
        }
    }
    Ok(())
}

async fn work_whose_caller_hangs_up_finishes_and_is_replayed(store: &Fixture) -> Outcome {
    let mut service = Service::start(store).await?;
    let payments = ["layer", "attribute"].map(|guard| Payment::new(guard, "slow"));
    for payment in &payments {
        service.hang_up_after_the_charge(payment).await?;
        assert_eq!(service.pay(payment).await?.status, 409, "{payment:?} is still running");
    }

    service.let_slow_work_end().await;

    for (payment, receipt) in payments.iter().zip(["charge 1", "charge 2"]) {
        for retry in service.retry(payment).await? {
            assert_eq!((retry.status, &*retry.body), (200, receipt), "{payment:?}");
        }
    }
    Ok(())
}

async fn cancelled_work_is_not_run_again(store: &Fixture) -> Outcome {
    let mut service = Service::start(store).await?;
    let payments = ["borrowing", "hand"].map(|guard| Payment::new(guard, "slow"));
    for payment in &payments {
        service.hang_up_after_the_charge(payment).await?;
    }

    service.let_slow_work_end().await;

    for payment in &payments {
        service.assert_retries_are_indeterminate(payment).await?;
    }
    Ok(())
}

async fn the_work_of_a_killed_process_is_not_run_again(store: &Fixture) -> Outcome {
    let mut service = Service::start(store).await?;
    let payments = GUARDS.map(|guard| Payment::new(guard, "slow"));
    let mut callers = Vec::new();
    for payment in &payments {
        callers.push(service.call_until_charged(payment).await?);
    }

    service.kill_and_replace_the_first_server(store).await?;
    service.let_slow_work_end().await;

    for payment in &payments {
        service.assert_retries_are_indeterminate(payment).await?;
    }
    Ok(())
}
