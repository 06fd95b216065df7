//! Two servers behind one address, where each command goes to the server of its first key.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;

use crate::{Port, RedisServer, eventually};

/// A proxy with no pub/sub, and its servers.
#[derive(Debug)]
pub struct Sharded {
    /// The servers behind it.
    pub servers: [RedisServer; 2],
    address: SocketAddr,
    place: fn(&[u8]) -> usize,
    _front: Front,
}

#[derive(Debug)]
#[expect(dead_code, reason = "it runs until it is dropped")]
enum Front {
    StandIn(JoinSet<()>),
    Twemproxy(Box<Child>, TempDir, [Port; 2]),
}

fn hash_tag(key: &[u8]) -> &[u8] {
    let text = str::from_utf8(key).unwrap_or_default();
    let tag = text.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    tag.map(|(tag, _)| tag.as_bytes()).filter(|tag| !tag.is_empty()).unwrap_or(key)
}

/// It has nothing to do with Cluster's.
fn own_hash(text: &[u8]) -> usize {
    text.iter().map(|&byte| usize::from(byte)).sum::<usize>() % 2
}

impl Sharded {
    /// A stand-in for Envoy, which answers a command that has no key with an error.
    pub async fn stand_in() -> Self {
        Self::stand_in_by(|key| own_hash(hash_tag(key))).await
    }

    /// The same, placing a key by all of its text.
    pub async fn stand_in_without_tags() -> Self {
        Self::stand_in_by(own_hash).await
    }

    async fn stand_in_by(place: fn(&[u8]) -> usize) -> Self {
        let servers = <[_; 2]>::from(tokio::join!(RedisServer::start(), RedisServer::start()));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a loopback port");
        let address = listener.local_addr().expect("a bound socket has an address");
        let (behind, mut task) = (servers.each_ref().map(RedisServer::address), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(serve(client, behind, place));
            }
        });
        Self { servers, address, place, _front: Front::StandIn(task) }
    }

    /// The real one, which closes the connection at a command that it does not know.
    pub async fn twemproxy() -> Self {
        Self::twemproxy_with("hash: crc16\n  hash_tag: \"{}\"\n  distribution: modula", ["a", "b"])
            .await
    }

    /// With these lines of a pool's settings, and these names for its servers. [`Self::server_of`] does
    /// not follow them.
    pub async fn twemproxy_with(settings: &str, [one, other]: [&str; 2]) -> Self {
        let servers = <[_; 2]>::from(tokio::join!(RedisServer::start(), RedisServer::start()));
        let (ports, directory) =
            ([(); 2].map(|()| Port::reserve()), TempDir::new().expect("a directory"));
        let ([address, stats], [first, second]) =
            (ports.each_ref().map(Port::address), servers.each_ref().map(RedisServer::address));
        let config = format!(
            "pool:\n  listen: {address}\n  redis: true\n  {settings}\n  \
             servers:\n    - {first}:1 {one}\n    - {second}:1 {other}\n"
        );
        std::fs::write(directory.path().join("pool.yml"), config).expect("a config file");
        let process = Command::new("nutcracker")
            .args(["-c", "pool.yml", "-a", "127.0.0.1", "-s", &stats.port().to_string()])
            .current_dir(directory.path())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("nutcracker runs (tests/run --all installs it)");
        eventually("twemproxy listens", async || TcpStream::connect(address).await.is_ok()).await;
        let place =
            |key: &[u8]| usize::from(crc16::State::<crc16::XMODEM>::calculate(hash_tag(key)) % 2);
        Self {
            servers,
            address,
            place,
            _front: Front::Twemproxy(Box::new(process), directory, ports),
        }
    }

    /// The proxy's `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// The server that the proxy sends `key` to.
    pub fn server_of(&self, key: &str) -> &RedisServer {
        &self.servers[(self.place)(key.as_bytes())]
    }
}

async fn serve(
    client: TcpStream,
    behind: [SocketAddr; 2],
    place: fn(&[u8]) -> usize,
) -> io::Result<()> {
    let (first, second) =
        tokio::try_join!(TcpStream::connect(behind[0]), TcpStream::connect(behind[1]))?;
    client.set_nodelay(true)?;
    let (mut client, mut servers) = (BufReader::new(client), [first, second].map(BufReader::new));
    loop {
        let (request, words) = read_message(&mut client).await?;
        let name = words[0].to_ascii_uppercase();
        let key = match &name[..] {
            b"EVAL" | b"EVALSHA" => words.get(3).filter(|_| words[2] != b"0"),
            b"CLIENT" | b"COMMAND" | b"INFO" | b"SCAN" | b"SCRIPT" | b"SUBSCRIBE" | b"WAIT" => None,
            _ => words.get(1),
        };
        let reply = match key {
            Some(key) => {
                let server = &mut servers[place(key)];
                server.write_all(&request).await?;
                read_message(server).await?.0
            }
            None if name == b"PING" => b"+PONG\r\n".to_vec(),
            None => b"-ERR unsupported command\r\n".to_vec(),
        };
        client.write_all(&reply).await?;
    }
}

/// One whole RESP2 message, and the strings in it.
async fn read_message(from: &mut BufReader<TcpStream>) -> io::Result<(Vec<u8>, Vec<Vec<u8>>)> {
    let (mut message, mut strings, mut missing) = (Vec::new(), Vec::new(), 1);
    while missing > 0 {
        let mut line = String::new();
        from.read_line(&mut line).await?;
        let (kind, size) = line.split_at_checked(1).ok_or(io::ErrorKind::UnexpectedEof)?;
        message.extend(line.as_bytes());
        missing -= 1;
        match (kind, size.trim().parse::<usize>()) {
            ("*", Ok(count)) => missing += count,
            ("$", Ok(size)) => {
                let mut string = vec![0; size + 2];
                from.read_exact(&mut string).await?;
                message.extend(&string);
                strings.push(string[..size].to_vec());
            }
            _ => {}
        }
    }
    Ok((message, strings))
}
