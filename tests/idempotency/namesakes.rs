//! Functions whose default scope is the same.

use distlock::{Error, idempotent};
use distlock_tests::capture_logs;

use crate::support::memory;

macro_rules! handlers {
    ($($module:ident($($options:tt)+);)+) => {$(
        mod $module {
            #[distlock::idempotent($($options)+)]
            pub async fn handle(id: u64) -> Result<(), distlock::Error> {
                Ok(())
            }
        }
    )+};
}
handlers! {
    billing(key = "order_<id>");
    shipping(key = "order_<id>");
    refunds(key = "refund_<id>");
    mail(key = "order_<id>", scope = "mail");
}

struct Gateway<T>(T);

impl<T> Gateway<T> {
    #[idempotent(key = "order_<id>")]
    async fn pay(&self, id: u64) -> Result<(), Error> {
        Ok(())
    }
}

async fn warnings(calls: impl AsyncFn(u64) -> Result<(), Error>) -> Result<Vec<String>, Error> {
    let twice = async { calls(1).await.and(calls(2).await) };
    let (outcome, logs) = capture_logs(memory().await.as_default(twice)).await;
    outcome.map(|()| logs.warnings().into_iter().map(String::from).collect())
}

#[track_caller]
fn assert_one_names(warnings: &[String], parts: [&str; 3]) {
    let is_right = matches!(warnings, [one] if parts.iter().all(|part| one.contains(part)));
    assert!(is_right, "{warnings:?}");
}

#[tokio::test]
async fn two_functions_that_can_meet_get_one_warning_that_names_both() -> Result<(), Error> {
    let given = warnings(async |id| billing::handle(id).await.and(shipping::handle(id).await));
    assert_one_names(&given.await?, ["billing::handle", "shipping::handle", "`scope = "]);
    let given = warnings(async |id| Gateway(0_u8).pay(id).await.and(Gateway('a').pay(id).await));
    assert_one_names(&given.await?, ["Gateway<u8>", "Gateway<char>", "`scope = "]);
    Ok(())
}

#[tokio::test]
async fn functions_with_other_keys_or_a_scope_get_none() -> Result<(), Error> {
    let given = warnings(async |id| {
        billing::handle(id).await?;
        refunds::handle(id).await?;
        mail::handle(id).await
    });
    assert_eq!(given.await?, [""; 0]);
    Ok(())
}
