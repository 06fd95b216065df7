//! `delay PORT MICROS` starts a proxy on loopback that holds each reply back, and answers with its
//! port. It uses threads, because Tokio's timers count whole milliseconds.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::shared::Order;

pub fn start(mut order: Order) -> Result<Value> {
    let (server, delay): (u16, _) = (order.next()?, Duration::from_micros(order.next()?));
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || {
                relay(&client, &TcpStream::connect(("127.0.0.1", server))?, delay)
            });
        }
    });
    Ok(json!({ "port": port }))
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, delay: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (hold, held) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|threads| {
        threads.spawn(move || {
            _ = io::copy(&mut client, &mut server);
            server.shutdown(Shutdown::Both)
        });
        threads.spawn(move || {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = server.read(&mut buffer) {
                _ = hold.send((Instant::now() + delay, buffer[..length].to_vec()));
            }
        });
        held.into_iter().try_for_each(|(due, reply)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&reply)
        })
    })
}
