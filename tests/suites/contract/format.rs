//! Version 1 of a lock's stored format. Releases exclude each other only while it stays the same.

use distlock::{Client, ErrorKind};
use distlock_tests::{
    Cluster, RedisServer, admitted, assert_fails, eventually, is_taken, line_up, pass_through,
};
use redis::AsyncCommands;

const KEY: &str = "distlock:lock:{coupon_100}";
const TOKEN: u64 = 8_000_000_000_000_000;

/// One holder and one waiter, whose deadlines are in the year 2096. The waiter has only ten fields.
const HELD_WITH_A_WAITER: [&[u8]; 11] = [
    b"dl1",
    // The holders. Client, owner and mode.
    b"\x91\x9a\xd9\x200123456789abcdef0123456789abcdef\xa17\x00",
    // Deadline.
    b"\xcf\x00\x00\x03\xa3\x52\x94\x40\x00",
    // First token, and the number of tokens.
    b"\xcf\x00\x1c\x6b\xf5\x26\x34\x00\x00\x01",
    // Label, TTL and round.
    b"\xa8web-1:42\xcd\x75\x30\x01",
    // When it asked.
    b"\xcf\x00\x00\x01\x8b\xcf\xe5\x68\x00",
    // The line, with the same fields and no token yet.
    b"\x91\x9a\xd9\x20fedcba9876543210fedcba9876543210\xa19\x00",
    b"\xcf\x00\x00\x03\xa3\x52\x94\x40\x00",
    b"\x00\x02",
    b"\xa8web-2:43\xcd\x75\x30\x01",
    b"\xcf\x00\x00\x01\x8b\xcf\xe5\x68\x00",
];

#[tokio::test]
async fn a_lock_written_in_version_1_excludes_is_inspected_and_keeps_tokens_rising() {
    let server = RedisServer::start().await;
    let () = server.connection().await.set(KEY, HELD_WITH_A_WAITER.concat()).await.unwrap();
    server.query::<()>(&["SET", "distlock:token", "8000000000000000"]).await;
    let client = Client::connect(server.url()).await.unwrap();
    let state = async || {
        let mut lock = client.inspect("coupon_100").await.unwrap().unwrap();
        let holder = lock.holders.remove(0);
        (holder.label, holder.token, lock.waiting)
    };

    assert!(is_taken(&client, "coupon_100").await);
    assert_eq!(state().await, ("web-1:42".to_owned(), TOKEN, 1));
    assert!(client.force_release("coupon_100").await.unwrap());
    assert!(is_taken(&client, "coupon_100").await, "the stored waiter has its turn");
    assert_eq!(client.inspect("coupon_100").await.unwrap(), None);
    assert_eq!(pass_through(&client, "another").await, TOKEN + 1);
}

#[tokio::test]
async fn an_offer_written_by_version_0_1_keeps_its_turn_and_is_no_holder() {
    let waiter = [b"\x91\x9b", &HELD_WITH_A_WAITER[6][2..], &HELD_WITH_A_WAITER[7..].concat()[..]];
    let value = [b"dl1", &waiter.concat()[..], b"\x01\x90"].concat();
    let server = RedisServer::start().await;
    let () = server.connection().await.set(KEY, value).await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();
    assert!(is_taken(&client, "coupon_100").await);
    assert_eq!(client.inspect("coupon_100").await.unwrap(), None);
}

/// Stores the one holder of `HELD_WITH_A_WAITER` with another owner and mode, and no line.
async fn held_as(owner_and_mode: &[u8]) -> (RedisServer, Client) {
    let client = b"dl1\x91\x9a\xd9\x200123456789abcdef0123456789abcdef";
    let value = [client, owner_and_mode, &HELD_WITH_A_WAITER[2..6].concat(), b"\x90"].concat();
    let server = RedisServer::start().await;
    let () = server.connection().await.set(KEY, value).await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();
    (server, client)
}

#[tokio::test]
async fn a_reader_written_in_version_1_admits_only_readers() {
    let (_server, client) = held_as(b"\xa17\xff").await;
    assert!(is_taken(&client, "coupon_100").await);
    assert!(client.read_lock("coupon_100").try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn a_permit_written_in_version_1_is_counted() {
    let (_server, client) = held_as(b"\xa17\x02").await;
    assert_fails(client.semaphore("coupon_100", 3).try_acquire().await, ErrorKind::Config);
    let semaphore = client.semaphore("coupon_100", 2);
    let _second = semaphore.acquire().await.unwrap();
    assert!(semaphore.try_acquire().await.unwrap().is_none());
}

#[tokio::test]
async fn a_lingering_lock_written_in_version_1_excludes() {
    let (_server, client) = held_as(b"\xa0\x00").await;
    assert!(is_taken(&client, "coupon_100").await);
    assert!(client.force_release("coupon_100").await.unwrap());
    assert!(!is_taken(&client, "coupon_100").await);
}

#[tokio::test]
async fn a_newcomer_lines_up_behind_a_waiter_with_ten_fields() {
    const FIELDS: &str = "local _, line = cmsgpack.unpack(redis.call('GET', KEYS[1]):sub(4))
        return {line[1][7], #line[1], #line[2], line[2][11]}";
    let server = RedisServer::start().await;
    let () = server.connection().await.set(KEY, HELD_WITH_A_WAITER.concat()).await.unwrap();
    let client = Client::connect(server.url()).await.unwrap();

    let _waiter = line_up(client.lock("coupon_100"));
    let is_waiting = async || client.inspect("coupon_100").await.unwrap().unwrap().waiting == 2;
    eventually("the waiter is in line", is_waiting).await;
    let stored: (String, u8, u8, u8) = server.query(&["EVAL", FIELDS, "1", KEY]).await;
    assert_eq!(stored, ("web-2:43".into(), 10, 11, 1));
}

#[tokio::test]
async fn a_lock_written_in_redisson_mode_excludes_and_keeps_tokens_rising() {
    let server = RedisServer::start().await;
    let field = "distlock:0123456789abcdef0123456789abcdef:7:web-1:42";
    server.query::<()>(&["HSET", "coupon_100", field, "1"]).await;
    server.query::<()>(&["PEXPIRE", "coupon_100", "3600000"]).await;
    server.query::<()>(&["SET", "redisson_lock_token:{coupon_100}", "41"]).await;
    let client = Client::builder(server.url()).redisson_compatible().connect().await.unwrap();

    assert!(is_taken(&client, "coupon_100").await);
    let holder = client.inspect("coupon_100").await.unwrap().unwrap().holders.remove(0);
    assert_eq!((holder.label.as_str(), holder.token), ("web-1:42", 41));
    assert!(client.force_release("coupon_100").await.unwrap());
    assert_eq!(pass_through(&client, "coupon_100").await, 42);
}

#[tokio::test]
async fn a_lock_written_in_the_short_form_excludes_and_is_inspected() {
    const HELD: &str =
        "dl0 0123456789abcdef0123456789abcdef web 1 7 8000000000000000 4000000000000";
    let server = RedisServer::start().await;
    server.query::<()>(&["SET", KEY, HELD]).await;
    let client = Client::connect(server.url()).await.unwrap();

    assert!(is_taken(&client, "coupon_100").await);
    let holder = client.inspect("coupon_100").await.unwrap().unwrap().holders.remove(0);
    assert_eq!((holder.label.as_str(), holder.token), ("web 1", TOKEN));
    assert!(client.force_release("coupon_100").await.unwrap());
    assert!(!is_taken(&client, "coupon_100").await);
}

#[tokio::test]
async fn a_free_lock_is_taken_in_the_short_form() {
    let server = RedisServer::start().await;
    let client = Client::builder(server.url()).label("web-1").connect().await.unwrap();
    let guard = client.lock("coupon_100").acquire().await.unwrap();

    let stored: String = server.query(&["GET", KEY]).await;
    let ["dl0", client_id, "web-1", "1", token, deadline] =
        stored.split(' ').collect::<Vec<_>>()[..]
    else {
        panic!("{stored}");
    };
    assert_eq!((client_id.len(), token), (32, &*guard.token().to_string()));
    // The token is the server's time in microseconds.
    assert_eq!(deadline, (guard.token() / 1000 + 30_000).to_string());
}

#[tokio::test]
async fn a_lock_is_written_in_version_1() {
    const READ: &str = "local value = redis.call('GET', KEYS[1])
        local holders, line = cmsgpack.unpack(value:sub(4))
        local holder = holders[1]
        return {value:sub(1, 3), #holders, #line, #holder, holder[3], holder[5], holder[7], holder[8]}";
    type Stored = (String, u8, u8, u8, i64, u64, String, u64);

    let server = RedisServer::start().await;
    let client = Client::builder(server.url()).label("web-1").connect().await.unwrap();
    let (lock, other) = (client.lock("coupon_100"), Client::connect(server.url()).await.unwrap());
    for (lock, mode) in [(lock.clone(), 0), (lock.clone().read(), -1), (lock.permits(5), 5)] {
        let guard = lock.acquire().await.unwrap();
        // Another client's request turns the short form into the long one.
        assert!(is_taken(&other, "coupon_100").await);
        let ttl = if mode == 0 { 0 } else { 30_000 };
        let expected = ("dl1".into(), 1, 0, 10, mode, guard.token(), "web-1".into(), ttl);
        assert_eq!(server.query::<Stored>(&["EVAL", READ, "1", KEY]).await, expected);
        guard.release().await.unwrap();
    }

    // An exclusive holder that has waited is written in the long form from the start.
    let before = other.lock("coupon_100").acquire().await.unwrap();
    let waiter = line_up(client.lock("coupon_100"));
    let is_waiting = async || other.inspect("coupon_100").await.unwrap().unwrap().waiting == 1;
    eventually("the waiter is in line", is_waiting).await;
    before.release().await.unwrap();
    let guard = admitted(waiter).await;
    let expected = ("dl1".into(), 1, 0, 10, 0, guard.token(), "web-1".into(), 30_000);
    assert_eq!(server.query::<Stored>(&["EVAL", READ, "1", KEY]).await, expected);
}

const NAMES: [&str; 3] = ["coupon_100", "{user}:1", "a}b"];
const LOCK_KEYS: [&str; 3] =
    ["shop:lock:{coupon_100}", "shop:lock:{23218}{user}:1", "shop:lock:{20658}a}b"];

async fn assert_keys(url: &str, servers: &[&RedisServer], counters: &[&str]) {
    let client = Client::builder(url).prefix("shop").connect().await.unwrap();
    let _guard = client.lock_all(NAMES).acquire().await.unwrap();
    let (mut keys, mut expected) = (Vec::new(), [&LOCK_KEYS, counters].concat());
    for server in servers {
        keys.extend(server.keys("*").await);
    }
    keys.sort();
    expected.sort_unstable();
    assert_eq!(keys, expected);
}

#[tokio::test]
async fn the_key_names_are_fixed() {
    let server = RedisServer::start().await;
    assert_keys(&server.url(), &[&server], &["shop:token"]).await;
}

#[tokio::test]
async fn the_key_names_are_fixed_in_cluster() {
    let cluster = Cluster::start().await;
    let servers: Vec<_> = cluster.nodes.iter().map(|node| &node.server).collect();
    let counters = ["shop:token:{19299}", "shop:token:{23218}", "shop:token:{20658}"];
    assert_keys(&cluster.url(), &servers, &counters).await;
}
