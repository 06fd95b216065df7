//! Connections between the processes and the server. Each keeps its own order, as TCP does, and
//! different ones overtake each other.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use distlock::__private::{Transport, Wire};
use distlock_history::{Time, nanos};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use redis::{Arg, Cmd, Msg, RedisFuture, RedisResult, Value};
use tokio::sync::{mpsc, oneshot};

use crate::executor::{Process, at, now, one_in, sleep, up_to};
use crate::server::{self, Command};

thread_local! {
    static NETWORK: RefCell<Network> = RefCell::default();
}

#[derive(Default)]
struct Network {
    /// One way, at most.
    latency: Duration,
    /// Those that the client still has open.
    connections: BTreeMap<u64, Connection>,
    connections_made: u64,
    troubles: Vec<(Process, Trouble, Time)>,
    /// The server reads nothing until then.
    stalled_until: Time,
    unread: VecDeque<Request>,
    down_until: Time,
    /// A restart ends every connection, and with it the requests on their way.
    first_since_restart: u64,
}

/// What is wrong with a process's connections for a while.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Any packet may be late by up to this.
    Delay(Duration),
    /// Every packet takes this much longer.
    Slow(Duration),
    /// A request may arrive again within this.
    Repeat(Duration),
    /// A connection may break just behind a request, which then arrives up to this much later:
    /// perhaps after those on the next connection.
    Sever(Duration),
    /// A connection that is used falls silent for good: in both directions, or only for replies.
    Silence,
    NoReplies,
}

struct Connection {
    process: Process,
    /// When the last packet in each direction arrives.
    up_until: Time,
    down_until: Time,
    carries_requests: bool,
    carries_replies: bool,
    /// When its last write was made, which is what its WAIT covers.
    written: Time,
    callers: VecDeque<oneshot::Sender<Vec<Value>>>,
    channels: BTreeSet<Vec<u8>>,
    messages: mpsc::UnboundedSender<Msg>,
}

#[derive(Clone)]
struct Request {
    connection: u64,
    commands: Vec<Command>,
    is_repeat: bool,
}

fn with<T>(use_network: impl FnOnce(&mut Network) -> T) -> T {
    NETWORK.with_borrow_mut(use_network)
}

pub fn set_latency(latency: Duration) {
    with(|network| network.latency = latency);
}

pub fn trouble(process: Process, trouble: Trouble, until: Time) {
    with(|network| network.troubles.push((process, trouble, until)));
}

/// Breaks each of the process's connections, or only the silent ones. What is on its way to the
/// server still arrives.
pub fn cut(process: Process, only_silent: bool) {
    let is_cut = |it: &Connection| it.process == process && !(only_silent && it.carries_replies);
    with(|network| network.connections.retain(|_, connection| !is_cut(connection)));
}

pub fn stall_server(until: Time) {
    with(|network| network.stalled_until = network.stalled_until.max(until));
    at(until, || with(Network::serve));
}

/// If its host dies, the connections are not closed, and just fall silent.
pub fn stop_server(until: Time, host_dies: bool) {
    with(|network| {
        network.down_until = network.down_until.max(until);
        network.first_since_restart = network.connections_made + 1;
        network.connections.retain(|_, _| host_dies && !one_in(4));
    });
}

pub fn open_connections() -> usize {
    with(|network| network.connections.len())
}

impl Network {
    fn troubles_of(&self, process: Process) -> impl Iterator<Item = Trouble> {
        let now = now();
        let own = self.troubles.iter().filter(move |(of, _, until)| *of == process && now < *until);
        own.map(|(_, trouble, _)| *trouble)
    }

    fn travel_time(&self, process: Process) -> Duration {
        let delays = self.troubles_of(process).map(|trouble| match trouble {
            Trouble::Delay(limit) if one_in(3) => up_to(limit),
            Trouble::Slow(by) => by,
            _ => Duration::ZERO,
        });
        self.latency / 2 + up_to(self.latency / 2) + delays.max().unwrap_or_default()
    }

    /// A connection that is about to carry a packet, and when that would arrive.
    fn use_connection(&mut self, id: u64) -> Option<(&mut Connection, Time)> {
        let process = self.connections.get(&id)?.process;
        let has = |trouble| self.troubles_of(process).any(|present| present == trouble);
        let (is_silent, drops_replies) = (has(Trouble::Silence), has(Trouble::NoReplies));
        let arrival = now() + nanos(self.travel_time(process));
        let connection = self.connections.get_mut(&id)?;
        connection.carries_requests &= !is_silent;
        connection.carries_replies &= !(is_silent || drops_replies);
        Some((connection, arrival))
    }

    fn send(&mut self, id: u64, commands: Vec<Command>, caller: oneshot::Sender<Vec<Value>>) {
        let Some((connection, arrival)) = self.use_connection(id) else { return };
        connection.callers.push_back(caller);
        if !connection.carries_requests {
            return;
        }
        connection.up_until = connection.up_until.max(arrival);
        let (process, mut arrival) = (connection.process, connection.up_until);
        let request = Request { connection: id, commands, is_repeat: false };
        // Nothing can make `if_held` run at most once on a network that sends it twice.
        let is_repeatable = request.commands[0][0].starts_with(b"EVAL")
            && !request.commands[0].iter().any(|word| word.starts_with(b"if_held "));
        for trouble in self.troubles_of(process).collect::<Vec<_>>() {
            match trouble {
                Trouble::Repeat(within) if is_repeatable && one_in(3) => {
                    let repeat = Request { is_repeat: true, ..request.clone() };
                    at(arrival + 1 + nanos(up_to(within)), || with(|it| it.receive(repeat)));
                }
                Trouble::Sever(lag) if one_in(6) => {
                    self.connections.remove(&id);
                    arrival += nanos(up_to(lag));
                }
                _ => {}
            }
        }
        at(arrival, || with(|network| network.receive(request)));
    }

    fn receive(&mut self, request: Request) {
        self.unread.push_back(request);
        self.serve();
    }

    fn serve(&mut self) {
        while now() >= self.stalled_until
            && let Some(Request { connection: id, commands, is_repeat }) = self.unread.pop_front()
        {
            if id < self.first_since_restart {
                continue;
            }
            let replies: Vec<_> =
                commands.iter().map(|command| self.execute(id, command)).collect();
            if !is_repeat {
                self.send_down(id, |it| {
                    _ = it.callers.pop_front().map(|caller| caller.send(replies))
                });
            }
            for (channel, message) in server::with(|server| server.redis.take_published()) {
                self.publish(&channel, &message);
            }
        }
    }

    fn execute(&mut self, id: u64, command: &Command) -> Value {
        let Some(connection) = self.connections.get_mut(&id) else {
            // Nobody is left to be answered.
            let is_plain = matches!(&command[0][..], b"SUBSCRIBE" | b"UNSUBSCRIBE" | b"WAIT");
            return if is_plain { Value::Nil } else { server::with(|it| it.execute(command)) };
        };
        server::with(|server| match command[0].as_slice() {
            b"SUBSCRIBE" => Value::Boolean(connection.channels.insert(command[1].clone())),
            b"UNSUBSCRIBE" => Value::Boolean(connection.channels.remove(&command[1])),
            b"INFO" => server.info(),
            b"WAIT" => {
                let (answer, at) = server.wait(command, connection.written);
                connection.down_until = connection.down_until.max(at);
                answer
            }
            _ => {
                server.note_pause(command, connection.process);
                let before = server.redis.work().bytes_written;
                let reply = server.execute(command);
                if server.redis.work().bytes_written > before {
                    connection.written = now();
                }
                reply
            }
        })
    }

    fn publish(&mut self, channel: &[u8], message: &[u8]) {
        let subscribers = self.connections.iter().filter(|(_, it)| it.channels.contains(channel));
        for id in subscribers.map(|(id, _)| *id).collect::<Vec<_>>() {
            let parts = [b"message", channel, message].map(|part| Value::BulkString(part.to_vec()));
            let message = Msg::from_owned_value(Value::Array(parts.into())).expect("a message");
            self.send_down(id, |connection| _ = connection.messages.send(message));
        }
    }

    fn send_down(&mut self, id: u64, deliver: impl FnOnce(&mut Connection) + 'static) {
        let Some((connection, arrival)) = self.use_connection(id) else { return };
        if connection.carries_replies {
            connection.down_until = connection.down_until.max(arrival);
            at(connection.down_until, move || {
                _ = with(|it| it.connections.get_mut(&id).map(deliver))
            });
        }
    }
}

impl Transport for Process {
    fn connect(&self) -> RedisFuture<'static, (Arc<dyn Wire>, BoxStream<'static, Msg>)> {
        let process = *self;
        Box::pin(async move {
            sleep(with(|network| network.travel_time(process))).await;
            // TCP tries again, at least once a second.
            while with(|network| network.troubles_of(process).any(|it| it == Trouble::Silence)) {
                sleep(Duration::from_secs(1)).await;
            }
            let (messages, mut published) = mpsc::unbounded_channel();
            let id = with(|network| {
                if now() < network.down_until {
                    return Err(io::Error::from(io::ErrorKind::ConnectionRefused));
                }
                let (up_until, down_until, callers, channels) = Default::default();
                let (carries_requests, carries_replies) = (true, true);
                network.connections_made += 1;
                network.connections.insert(
                    network.connections_made,
                    Connection {
                        process,
                        up_until,
                        down_until,
                        carries_requests,
                        carries_replies,
                        written: 0,
                        callers,
                        channels,
                        messages,
                    },
                );
                Ok(network.connections_made)
            })?;
            let wire: Arc<dyn Wire> = Arc::new(Socket(id));
            Ok((wire, stream::poll_fn(move |cx| published.poll_recv(cx)).boxed()))
        })
    }
}

struct Socket(u64);

impl Wire for Socket {
    fn send(
        &self,
        commands: &mut dyn Iterator<Item = &Cmd>,
    ) -> BoxFuture<'static, RedisResult<Vec<Value>>> {
        let word = |arg| match arg {
            Arg::Simple(word) => Vec::from(word),
            _ => unreachable!("no scan is simulated"),
        };
        let commands = commands.map(|command| command.args_iter().map(word).collect()).collect();
        let (caller, replies) = oneshot::channel();
        if !Process::current().is_dead() {
            with(|network| network.send(self.0, commands, caller));
        }
        Box::pin(async {
            replies.await.map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe).into())
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        with(|network| network.connections.remove(&self.0));
    }
}

/// How many connections would get a message on the channel.
pub fn subscribers(channel: &str) -> usize {
    let is_subscribed = |it: &&Connection| it.channels.contains(channel.as_bytes());
    with(|network| network.connections.values().filter(is_subscribed).count())
}
