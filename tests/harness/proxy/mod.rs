//! A TCP proxy that delays, drops and cuts traffic on command.

mod commands;
mod relay;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// What becomes of a connection whose reply is dropped.
///
/// TCP cannot lose one reply and deliver the next, so carrying on is not a choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    /// It is closed, so the client notices at once.
    Cut,
    /// It stays open and never answers again, so the client has to time out.
    StaySilent,
}

/// A proxy on a loopback port in front of one server. Dropping it closes every connection.
///
/// It has a thread of its own, so it works while a test blocks its runtime. The faults act on
/// bytes and suit any protocol; only the command counts and pub/sub are particular to Redis.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    traffic: Mutex<Traffic>,
    /// Held while bytes pass in that direction, if the bandwidth is limited.
    upstream: tokio::sync::Mutex<()>,
    downstream: tokio::sync::Mutex<()>,
}

/// The faults that last until they are healed.
#[derive(Clone, Copy, Debug, Default)]
struct Faults {
    request_delay: Duration,
    reply_delay: Duration,
    /// In bytes a second, for all connections together in each direction.
    bandwidth: Option<u64>,
    silent: bool,
    refusing: bool,
    refusing_pubsub: bool,
}

#[derive(Debug, Default)]
struct Traffic {
    open: BTreeMap<usize, Connection>,
    accepted: usize,
    /// Where new connections go, if that is no longer the first server.
    moved_to: Option<SocketAddr>,
    commands: BTreeMap<String, usize>,
    reply_to_drop: Option<(String, Then)>,
    dropped_replies: usize,
}

#[derive(Debug, Default)]
struct Connection {
    cut: CancellationToken,
    stranded: CancellationToken,
    is_pubsub: bool,
    doom: Option<Then>,
}

impl Shared {
    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().expect("the proxy has not panicked")
    }
}

impl Proxy {
    /// Starts a healthy proxy in front of `server`.
    pub fn start(server: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        listener.set_nonblocking(true).expect("a non-blocking listener");
        let address = listener.local_addr().expect("a bound socket has an address");
        let shared = Arc::<Shared>::default();
        let stop = CancellationToken::new();
        let serving =
            stop.clone().run_until_cancelled_owned(relay::serve(listener, server, shared.clone()));
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime for the proxy").block_on(serving);
        });
        Self { address, shared, stop, thread: Some(thread) }
    }

    /// Where the proxy listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The proxy's `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Makes what clients send from now on arrive late, even if they hang up meanwhile.
    pub fn delay_requests(&self, delay: Duration) {
        self.shared.faults.send_modify(|faults| faults.request_delay = delay);
    }

    /// Makes what the server sends from now on arrive late.
    pub fn delay_replies(&self, delay: Duration) {
        self.shared.faults.send_modify(|faults| faults.reply_delay = delay);
    }

    /// Lets all connections together carry this many bytes a second in each direction, by turns.
    pub fn limit_bandwidth(&self, bytes_a_second: u64) {
        self.shared.faults.send_modify(|faults| faults.bandwidth = Some(bytes_a_second));
    }

    /// Holds back all bytes both ways, on new connections too, as a network partition does.
    /// They are delivered on [`heal`](Self::heal), unless their connection was cut.
    pub fn silence(&self) {
        self.shared.faults.send_modify(|faults| faults.silent = true);
    }

    /// Makes every open connection silent for good, even if its server closes it, as when that
    /// server's host dies. New ones work.
    pub fn strand_all(&self) {
        self.shared.traffic().open.values().for_each(|connection| connection.stranded.cancel());
    }

    /// Sends new connections to another server, as a provider's endpoint does after a failover.
    pub fn move_to(&self, server: SocketAddr) {
        self.shared.traffic().moved_to = Some(server);
    }

    /// Cuts every connection, and closes new ones as they arrive.
    pub fn refuse(&self) {
        self.shared.faults.send_modify(|faults| faults.refusing = true);
        self.cut_all();
    }

    /// Cuts every pub/sub connection, and any other as soon as it subscribes.
    pub fn refuse_pubsub(&self) {
        self.shared.faults.send_modify(|faults| faults.refusing_pubsub = true);
        self.cut_pubsub();
    }

    /// Ends delays, silence and refusals.
    pub fn heal(&self) {
        self.shared.faults.send_replace(Faults::default());
    }

    /// Lets the next request reach the server, and drops the reply.
    pub fn drop_next_reply(&self, then: Then) {
        self.drop_reply_to("", then);
    }

    /// Lets the next request that holds `text` reach the server, and drops the reply.
    ///
    /// Run the same kind of call once before, or the reply may be a mere `NOSCRIPT`.
    pub fn drop_reply_to(&self, text: &str, then: Then) {
        self.shared.traffic().reply_to_drop = Some((text.to_owned(), then));
    }

    /// Closes every open connection. New ones work.
    pub fn cut_all(&self) {
        self.cut(|_| true);
    }

    /// Closes the connections that have subscribed to a channel. New ones work.
    pub fn cut_pubsub(&self) {
        self.cut(|connection| connection.is_pubsub);
    }

    /// How many replies have been dropped, to show that the fault struck.
    pub fn dropped_replies(&self) -> usize {
        self.shared.traffic().dropped_replies
    }

    /// How many connections are open now.
    pub fn open_connections(&self) -> usize {
        self.shared.traffic().open.len()
    }

    /// How many connections have been let through since the start.
    pub fn accepted_connections(&self) -> usize {
        self.shared.traffic().accepted
    }

    /// How often clients have sent each Redis command, by its name in capitals.
    pub fn commands(&self) -> BTreeMap<String, usize> {
        self.shared.traffic().commands.clone()
    }

    /// How many Redis commands clients have sent, but for the INFO and PING that they send by the clock.
    pub fn command_count(&self) -> usize {
        let mut commands = self.commands();
        commands.retain(|name, _| name != "INFO" && name != "PING");
        commands.values().sum()
    }

    /// How many of those commands ran a script.
    pub fn script_count(&self) -> usize {
        let commands = self.commands();
        ["EVAL", "EVALSHA"].iter().filter_map(|name| commands.get(*name)).sum()
    }

    /// Starts the command counts again from zero.
    pub fn reset_commands(&self) {
        self.shared.traffic().commands.clear();
    }

    fn cut(&self, chosen: impl Fn(&Connection) -> bool) {
        let traffic = self.shared.traffic();
        for connection in traffic.open.values().filter(|connection| chosen(connection)) {
            connection.cut.cancel();
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            // A panic on that thread has been printed already.
            let _ = thread.join();
        }
    }
}
