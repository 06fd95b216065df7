//! The user that an operator made from the release's manual, and will not change for an upgrade.

use distlock_tests::RedisServer;

use crate::fleet::path_in;

pub const LOGIN: &str = "app:hunter2";

/// Makes the user `app` from rows of the released table, and from `more` rules.
///
/// Nothing reads the ACL log: a later release may try a command, and do without if it is denied.
pub async fn restrict(server: &RedisServer, rows: &[&str], more: &[&str]) {
    let manual = std::fs::read_to_string(path_in("DISTLOCK_RELEASED_MANUAL"));
    let manual = manual.expect("the released manual").replace(r"\|", "|");
    let rules = rows.iter().flat_map(|row| {
        let line = manual.lines().find(|line| line.starts_with(&format!("| {row} | `")));
        line.and_then(|line| line.rsplit('`').nth(1)).expect(row).split(' ')
    });
    let mut user = vec!["ACL", "SETUSER", "app", "reset", "resetchannels", "on", ">hunter2"];
    user.extend(rules.chain(more.iter().copied()));
    server.query::<()>(&user).await;
    // The default user stays, for replication and the sentinels, but is of no use to a worker.
    server.query::<()>(&["ACL", "SETUSER", "default", "-@scripting"]).await;
}
