//! The command line, and the store that it names.

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};

use super::console::{Console, printable};
use super::failure::{Exit, Outcome};
use super::{keys, locks, queues};
use crate::{Client, ClientBuilder};

const EXIT_CODES: &str = "\
Exit codes:
  0  done
  1  the store could not be used, or doctor has found a fault
  2  the command line is wrong
  3  there is no such lock, key or dead letter
  4  refused: an attempt is running, the repair is too late, or it was not confirmed";

/// Look after distlock's locks, idempotency keys, workflows and queues
#[derive(Parser)]
#[command(name = "distlock", version, after_help = EXIT_CODES)]
pub(super) struct Arguments {
    #[command(flatten)]
    pub(super) console: Console,
    #[command(flatten)]
    pub(super) store: Store,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// See who holds a lock, and free it
    #[command(subcommand)]
    Locks(locks::Command),
    /// Find the idempotency keys and workflows that have failed, and repair them
    #[command(subcommand, visible_alias = "workflows")]
    Keys(keys::Command),
    /// Count messages, and deal with dead letters
    #[command(subcommand)]
    Queues(queues::Command),
    /// Create PostgreSQL's schema distlock, or bring it up to date
    Migrate {
        /// Print the SQL instead, with no connection
        #[arg(long)]
        print: bool,
    },
    /// Connect as the service would, and say what is wrong and how to mend it
    Doctor,
}

#[derive(Args)]
#[command(next_help_heading = "The store, as the service's client has it")]
pub(super) struct Store {
    /// A redis://, rediss://, redis+sentinel://, redis+cluster:// or postgres:// URL
    #[arg(long, global = true, env = "DISTLOCK_URL", hide_env_values = true)]
    url: Option<String>,
    /// The prefix of its keys [default: distlock]
    #[arg(long, global = true, env = "DISTLOCK_PREFIX")]
    prefix: Option<String>,
    /// Accept a Redis that evicts
    #[arg(long, global = true)]
    best_effort: bool,
    /// Locks are kept as Redisson keeps them
    #[arg(long, global = true)]
    redisson: bool,
    /// The PEM file of Redis's certificate authority
    #[arg(long, global = true, value_name = "FILE")]
    root_certificate: Option<PathBuf>,
    /// The PEM files of a client's certificate and its key, for Redis
    #[arg(long, global = true, num_args = 2, value_names = ["CERTIFICATE", "KEY"])]
    client_certificate: Vec<PathBuf>,
    /// The user on the sentinels
    #[arg(long, global = true, value_name = "NAME")]
    sentinel_username: Option<String>,
    /// The password of the sentinels
    #[arg(
        long,
        global = true,
        value_name = "TEXT",
        env = "DISTLOCK_SENTINEL_PASSWORD",
        hide_env_values = true
    )]
    sentinel_password: Option<String>,
    /// PostgreSQL's URL past its pooler
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "DISTLOCK_DIRECT_URL",
        hide_env_values = true
    )]
    direct_url: Option<String>,
}

impl Arguments {
    /// Exits after `--help` or a mistake. The parser quotes what it cannot place, which may be a URL.
    pub(super) fn read() -> Self {
        Self::try_parse().unwrap_or_else(|error| {
            if !error.use_stderr() {
                error.exit();
            }
            let mut text = error.to_string();
            for argument in std::env::args_os().filter_map(|argument| argument.into_string().ok()) {
                if let Some((_, after_scheme)) =
                    argument.split_once("://").filter(|it| !it.1.is_empty())
                {
                    text = text.replace(after_scheme, "...");
                }
            }
            for line in text.lines() {
                eprintln!("{}", printable(line));
            }
            std::process::exit(Exit::Usage as i32)
        })
    }
}

impl Store {
    pub(super) async fn connect(&self) -> Outcome<Client> {
        Ok(self.builder()?.connect().await?)
    }

    /// Its client changes no schema.
    pub(super) fn builder(&self) -> Outcome<ClientBuilder> {
        let no_url = || Exit::Usage.because("give the store's URL with --url, or in DISTLOCK_URL");
        let mut builder = Client::builder(self.url.as_ref().ok_or_else(no_url)?);
        builder.may_migrate = false;
        if let Some(prefix) = &self.prefix {
            builder = builder.prefix(prefix);
        }
        if self.best_effort {
            builder = builder.best_effort();
        }
        if self.redisson {
            builder = builder.redisson_compatible();
        }
        if let Some(file) = &self.root_certificate {
            builder = builder.root_certificate(read(file)?);
        }
        if let [certificate, key] = &self.client_certificate[..] {
            builder = builder.client_certificate(read(certificate)?, read(key)?);
        }
        if let Some(name) = &self.sentinel_username {
            builder = builder.sentinel_username(name);
        }
        if let Some(password) = &self.sentinel_password {
            builder = builder.sentinel_password(password);
        }
        if let Some(url) = &self.direct_url {
            builder = builder.direct_url(url);
        }
        Ok(builder)
    }
}

fn read(file: &Path) -> Outcome<Vec<u8>> {
    std::fs::read(file).map_err(|error| Exit::Usage.because(format!("{}: {error}", file.display())))
}
