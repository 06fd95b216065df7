//! The command line, and the store that it names.

use std::net::SocketAddr;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser};
use distlock::redis::aio::MultiplexedConnection;
use distlock::redis::io::tcp::TcpSettings;
use distlock::redis::{self, AsyncConnectionConfig, IntoConnectionInfo};
use distlock::{Client, ClientBuilder};

use crate::Outcome;

/// The options that every example takes.
#[derive(Debug, Parser)]
pub struct Arguments {
    /// Use this Redis, such as redis://127.0.0.1:6379, instead of the embedded memory:// store
    #[arg(long, value_name = "URL")]
    pub redis: Option<String>,

    /// Use this PostgreSQL, such as postgres://user@127.0.0.1/db; the schemas distlock and
    /// distlock_example are made in it
    #[arg(long, value_name = "URL", conflicts_with = "redis")]
    pub postgres: Option<String>,

    /// Just serve, for curl, on an address such as 127.0.0.1:3000
    #[arg(long, value_name = "ADDR")]
    pub serve: Option<SocketAddr>,

    /// Serve until the input is closed; set when an example starts a copy of itself
    #[arg(long, hide = true, requires = "serve")]
    pub child: bool,
}

impl Arguments {
    /// Reads the command line. Exits after `--help`, which starts with `about`, or a mistake.
    pub fn read(about: &'static str) -> Self {
        let matches = Self::command().about(about).get_matches();
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    /// The option that names the store, and its URL.
    pub fn store(&self) -> Option<[&str; 2]> {
        let redis = self.redis.as_deref().map(|url| ["--redis", url]);
        redis.or(self.postgres.as_deref().map(|url| ["--postgres", url]))
    }

    /// A client of the chosen store, installed as the attributes' default.
    pub async fn install_client(&self) -> Outcome<Client> {
        self.install_client_with(|builder| builder).await
    }

    /// The same, with settings of the example's own.
    pub async fn install_client_with(
        &self,
        settings: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Outcome<Client> {
        if self.postgres.is_some() && !cfg!(feature = "postgres") {
            return Err("--postgres needs `cargo run --features postgres`".into());
        }
        let [option, url] = self.store().unwrap_or(["", "memory://"]);
        let client = settings(Client::builder(url))
            .connect()
            .await
            .map_err(|error| format!("cannot use the store given with {option}: {error}"))?;
        client.install()?;
        Ok(client)
    }
}

/// A plain connection, for an example's own data. It does not reconnect.
pub async fn connect_to_redis(url: &str) -> Outcome<MultiplexedConnection> {
    // The default of 500 ms is too short for a debug build with thousands of commands in flight.
    const TIMEOUT: Option<Duration> = Some(Duration::from_secs(30));
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(TIMEOUT).set_response_timeout(TIMEOUT);
    let info = url
        .into_connection_info()
        .map_err(|error| format!("--redis takes the URL of one Redis server: {error}"))?
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    Ok(redis::Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await?)
}
