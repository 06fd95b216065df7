//! What locks cost in commands and connections, as counted by the proxy.

use distlock::ErrorKind;
use distlock_tests::{
    PATIENCE, Rig, assert_fails, eventually, line_up, pass_through, secs, sum_over_two_workers,
    within,
};
use futures_util::future::try_join_all;

#[tokio::test]
async fn a_short_uncontended_hold_costs_two_commands() {
    let rig = Rig::start().await;
    let client = rig.proxied_client().await;
    rig.proxy.reset_commands();
    for _ in 0..50 {
        client.lock("name").run(async {}).await.unwrap();
    }
    assert_eq!(rig.proxy.command_count(), 100, "{:?}", rig.proxy.commands());
}

#[tokio::test]
async fn sixty_four_tasks_in_two_processes_send_under_a_quarter_command_per_section() {
    let rig = Rig::start().await;
    let sections = sum_over_two_workers(&rig.proxy.url(), "sections name 32 100").await;
    assert_eq!(sections, 6400);
    let commands = rig.proxy.command_count();
    let per_section = commands as f64 / sections as f64;
    println!("{commands} commands for {sections} sections: {per_section:.3} per section");
    assert!(commands > 0 && per_section < 0.25, "{:?}", rig.proxy.commands());
}

#[tokio::test]
async fn a_release_is_one_plain_command_where_the_server_and_its_acl_allow_that() {
    let rig = Rig::start().await;
    let client = rig.proxied_client().await;
    let deletes_of_ten = async || {
        rig.proxy.reset_commands();
        for _ in 0..10 {
            client.lock("name").acquire().await.unwrap().release().await.unwrap();
            assert!(!rig.has_lock("name").await);
        }
        rig.proxy.command_count() - rig.proxy.script_count()
    };
    let mut has_command = false;
    let allowed = deletes_of_ten().await;
    // Only a server that has the command takes a rule for it.
    for rule in ["-delex", "-delifeq"] {
        has_command |=
            rig.server.try_query::<()>(&["ACL", "SETUSER", "default", rule]).await.is_ok();
    }
    let expected = if has_command { (10, 1) } else { (0, 0) };
    assert_eq!((allowed, deletes_of_ten().await), expected, "{:?}", rig.proxy.commands());
}

#[tokio::test]
async fn a_long_line_refreshes_one_place_instead_of_polling() {
    let rig = Rig::start().await;
    let _guard = rig.direct_client().await.lock("name").acquire().await.unwrap();
    let client = rig.proxied_client().await;
    rig.proxy.reset_commands();
    let _line: Vec<_> = (0..200).map(|_| line_up(client.lock("name").wait_forever())).collect();
    assert_fails(client.lock("name").wait(secs(3)).acquire().await, ErrorKind::Busy);
    assert!((1..=10).contains(&rig.proxy.script_count()), "{:?}", rig.proxy.commands());
}

#[tokio::test]
async fn the_watchdog_renews_at_a_third_of_the_ttl() {
    let rig = Rig::start().await;
    let guard = rig.proxied_client().await.lock("name").ttl(secs(3)).acquire().await.unwrap();
    rig.proxy.reset_commands();
    assert!(tokio::time::timeout(secs(4), guard.lost()).await.is_err());
    assert!((3..=6).contains(&rig.proxy.script_count()), "{:?}", rig.proxy.commands());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_thousand_waits_on_as_many_names_share_connections_and_leave_nothing() {
    let rig = Rig::start().await;
    let holder = rig.proxied_client_with(|builder| builder.timeout(PATIENCE)).await;
    let client = rig.proxied_client_with(|builder| builder.timeout(PATIENCE)).await;
    let names = || (0..10_000).map(|number| format!("name_{number}"));
    let guards = try_join_all(names().map(|name| line_up(holder.lock(name).ttl(secs(300)))));
    let guards = guards.await.unwrap();
    let waiters: Vec<_> = names()
        .map(|name| client.lock(name).wait_forever())
        .map(|lock| tokio::spawn(async move { lock.run(async {}).await.unwrap() }))
        .collect();
    rig.until_queued("name_9999", 1).await;
    for guard in guards {
        drop(guard.unwrap());
    }
    within(secs(90), "all have run", try_join_all(waiters)).await.unwrap();

    // Three for commands, one for notifications and the lookout's, for each client.
    assert!(rig.proxy.accepted_connections() <= 10, "{}", rig.proxy.accepted_connections());
    rig.until_clean().await;
    assert_eq!(rig.server.query::<Vec<String>>(&["PUBSUB", "CHANNELS"]).await.len(), 2);
}

#[tokio::test]
async fn a_client_closes_its_connections_when_it_is_dropped() {
    let rig = Rig::start().await;
    let client = rig.proxied_client().await;
    drop(client.lock("name").acquire().await.unwrap());
    pass_through(&client, "name").await;
    assert!(rig.proxy.open_connections() > 0);
    drop(client);
    eventually("its connections are closed", async || rig.proxy.open_connections() == 0).await;
}
