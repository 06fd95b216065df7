//! Where the versions differ: with no option set, only the release runs a failed key again.

use crate::fleet::Fleet;
use crate::site::Site;

#[tokio::test]
async fn on_redis() {
    each_version_keeps_its_own_rule(Site::server_under_acl().await).await;
}

#[tokio::test]
async fn on_postgres() {
    each_version_keeps_its_own_rule(Site::postgres().await).await;
}

async fn each_version_keeps_its_own_rule(site: Site) {
    let url = site.url.clone();
    let fleet = Fleet::released_first(site);
    let (mut old, mut new) = tokio::join!(fleet.first("old"), fleet.second("new"));

    new.expect("once call declined decline", "declined").await;
    new.expect("once call declined", "Indeterminate").await;
    old.expect("once call declined at_most_once", "Indeterminate").await;
    old.expect("once call declined", "old:2").await;
    new.expect("once call declined", "old:2").await;

    old.begin("once call cancelled").await;
    old.does("abort work").await;
    new.expect("once call cancelled wait=60000", "Indeterminate").await;
    new.expect("once call cancelled repeatable", "new:2").await;
    old.expect("once call cancelled", "new:2").await;

    old.expect("once call freed decline", "declined").await;
    new.expect("once call freed", "new:1").await;

    assert!(new.ask("post order status=500").await.starts_with("500 new:1"));
    assert!(old.ask("post order").await.starts_with("500 new:1"));
    assert!(new.ask("post again status=500 repeatable").await.starts_with("500 new:1"));
    assert!(old.ask("post again").await.starts_with("201 old:2"));

    // The release's failed key is listed beside the stored 500, and its retry gets the repair.
    old.begin("once call abandoned").await;
    old.does("abort work").await;
    new.expect("once call abandoned wait=60000", "Indeterminate").await;
    let operator = distlock::Client::connect(url).await.unwrap();
    let failed = operator.failed_keys(None).await.unwrap();
    assert_eq!(failed.len(), 2, "{failed:?}");
    for key in failed {
        let record = operator.record(&key.id);
        let repaired = match key.holder {
            None => record.resolve("by hand").await,
            Some(_) => record.allow_retry().await,
        };
        assert!(repaired.unwrap());
    }
    old.expect("once call abandoned", "by hand").await;
    assert!(old.ask("post order").await.starts_with("201 old:2"));
}
