//! Carries the bytes of each connection, under the faults in force.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::commands::CommandReader;
use super::{Connection, Shared, Then, Traffic};

/// What to do with bytes that were just read.
enum Verdict {
    DeliverAfter(Duration),
    Discard,
    Cut,
}

pub(super) async fn serve(listener: std::net::TcpListener, to: SocketAddr, shared: Arc<Shared>) {
    let listener = TcpListener::from_std(listener).expect("the proxy's runtime has I/O");
    loop {
        // A client can give up before it is accepted.
        let Ok((client, _)) = listener.accept().await else { continue };
        let mut traffic = shared.traffic();
        if shared.faults.borrow().refusing {
            continue;
        }
        traffic.accepted += 1;
        let id = traffic.accepted;
        let Connection { cut, stranded, .. } = traffic.open.entry(id).or_default();
        let (cut, stranded) = (cut.clone(), stranded.clone());
        let (shared, to) = (shared.clone(), traffic.moved_to.unwrap_or(to));
        tokio::spawn(async move {
            // It outlives the `select!`, so that a stranded connection's sockets stay open.
            let mut relay = pin!(relay(id, client, to, &shared));
            tokio::select! {
                biased;
                () = cut.cancelled() => {}
                () = stranded.cancelled() => cut.cancelled().await,
                _ = &mut relay => {}
            }
            shared.traffic().open.remove(&id);
        });
    }
}

async fn relay(
    id: usize,
    mut client: TcpStream,
    to: SocketAddr,
    shared: &Shared,
) -> io::Result<()> {
    let mut server = TcpStream::connect(to).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let mut reader = CommandReader::default();
    let mut reply_was_dropped = false;
    let requests = pump(from_client, to_server, shared, &shared.upstream, |bytes| {
        judge_request(id, bytes, reader.feed(bytes), shared)
    });
    let replies = pump(from_server, to_client, shared, &shared.downstream, |_| {
        judge_reply(id, &mut reply_was_dropped, shared)
    });
    tokio::try_join!(requests, replies).map(drop)
}

fn judge_request(id: usize, bytes: &[u8], commands: Vec<String>, shared: &Shared) -> Verdict {
    let faults = *shared.faults.borrow();
    let Traffic { open, commands: counts, reply_to_drop, .. } = &mut *shared.traffic();
    let connection: &mut Connection = open.get_mut(&id).expect("a relayed connection is open");
    for name in commands {
        connection.is_pubsub |= name.ends_with("SUBSCRIBE");
        *counts.entry(name).or_default() += 1;
    }
    if connection.is_pubsub {
        if faults.refusing_pubsub {
            return Verdict::Cut;
        }
    } else if connection.doom.is_none()
        && let Some((_, then)) = reply_to_drop
            .take_if(|(text, _)| String::from_utf8_lossy(bytes).contains(text.as_str()))
    {
        connection.doom = Some(then);
    }
    Verdict::DeliverAfter(faults.request_delay)
}

fn judge_reply(id: usize, reply_was_dropped: &mut bool, shared: &Shared) -> Verdict {
    let delay = shared.faults.borrow().reply_delay;
    let mut traffic = shared.traffic();
    let Some(then) = traffic.open[&id].doom else { return Verdict::DeliverAfter(delay) };
    if !std::mem::replace(reply_was_dropped, true) {
        traffic.dropped_replies += 1;
    }
    match then {
        Then::Cut => Verdict::Cut,
        Then::StaySilent => Verdict::Discard,
    }
}

/// Copies one direction. Reading runs ahead of writing, so that delays do not add up.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    shared: &Shared,
    wire: &tokio::sync::Mutex<()>,
    mut judge: impl FnMut(&[u8]) -> Verdict,
) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 * 1024];
        // A reset counts as the end of the stream: what was sent before it still arrives.
        while let Ok(size @ 1..) = from.read(&mut buffer).await {
            match judge(&buffer[..size]) {
                Verdict::DeliverAfter(delay) => sender
                    .send((Instant::now() + delay, buffer[..size].to_vec()))
                    .map_err(io::Error::other)?,
                Verdict::Discard => {}
                Verdict::Cut => return Err(io::ErrorKind::ConnectionAborted.into()),
            }
        }
        Ok(())
    };
    let write = async {
        let mut faults = shared.faults.subscribe();
        loop {
            let piece = in_flight.recv().await;
            // The timer rounds up to a millisecond, which a healthy proxy should not add.
            if let Some((due, _)) = piece.as_ref().filter(|(due, _)| *due > Instant::now()) {
                sleep_until(*due).await;
            }
            faults.wait_for(|faults| !faults.silent).await.map(drop).map_err(io::Error::other)?;
            let bandwidth = faults.borrow().bandwidth;
            if let (Some((_, bytes)), Some(bandwidth)) = (&piece, bandwidth) {
                let _turn = wire.lock().await;
                let takes = Duration::from_secs_f64(bytes.len() as f64 / bandwidth as f64);
                // Less would be rounded up.
                if takes >= Duration::from_millis(1) {
                    tokio::time::sleep(takes).await;
                }
            }
            match piece {
                Some((_, bytes)) => to.write_all(&bytes).await?,
                None => return to.shutdown().await,
            }
        }
    };
    tokio::try_join!(read, write).map(drop)
}
