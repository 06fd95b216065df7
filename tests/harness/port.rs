//! Loopback ports that stay ours while their server is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicU32, Ordering};

// Below the range that systems give to outgoing connections, also after a Cluster node has added
// 10,000 for its bus.
const FIRST: u32 = 12_000;
const COUNT: u32 = 10_000;

/// A free TCP port on 127.0.0.1, which no other test takes until this is dropped.
#[derive(Debug)]
pub struct Port {
    /// Holding the UDP port of the same number is the reservation: every test process sees it,
    /// it ends with its process, and it leaves the TCP port free for a server.
    reservation: UdpSocket,
}

impl Port {
    /// Reserves a port on which nothing listens.
    pub fn reserve() -> Self {
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let start = std::process::id() % 100 * 100;
        (0..COUNT)
            .find_map(|_| {
                let number = FIRST + (start + TRIED.fetch_add(1, Ordering::Relaxed)) % COUNT;
                let address = (Ipv4Addr::LOCALHOST, number as u16);
                let reservation = UdpSocket::bind(address).ok()?;
                TcpListener::bind(address).ok().map(|_| Self { reservation })
            })
            .expect("a free loopback port")
    }

    /// The port's address.
    pub fn address(&self) -> SocketAddr {
        self.reservation.local_addr().expect("a bound socket has an address")
    }
}
