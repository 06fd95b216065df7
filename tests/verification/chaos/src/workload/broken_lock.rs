//! A lock that is wrong on purpose, for the checker to catch. Neither its write nor its release
//! checks the owner, which does no harm until a holder is paused past its TTL.

use distlock_history::{Lease, Name, nanos};
use distlock_tests::{connect_plainly, millis};
use fastrand::Rng;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, cmd};
use tokio::sync::OnceCell;
use tokio::time::sleep;

use super::locks::{lock_name, register};
use super::{TTL, Workload, seen};
use crate::recorder::now;

impl Workload {
    pub(super) async fn broken_update(&self, lock: u8, rng: &mut Rng) -> bool {
        let (key, register, asked) = (lock_name(lock), register(lock), now());
        let is_held = || now() < asked + nanos(TTL);
        let ttl = TTL.as_millis() as u64;
        if !self.query::<bool>(cmd("SET").arg(&key).arg(&["held", "NX", "PX"]).arg(ttl)).await {
            sleep(millis(1)).await;
            return false;
        }
        let token: u64 = self.query(cmd("INCR").arg("tokens")).await;
        let Some(from) = seen(is_held) else { return false };
        let read: Option<u64> = self.query(cmd("GET").arg(&register)).await;
        // Uneven, or one worker would hold all the locks at a time, and a pause could miss it.
        sleep(millis(rng.u64(5..60))).await;
        let replaced: Option<u64> =
            self.query(cmd("SET").arg(&register).arg(token).arg("GET")).await;
        self.record_section(vec![Lease {
            token: Some(token),
            read: read.or(Some(0)),
            replaced: replaced.or(Some(0)),
            ended: now(),
            ..Lease::new(Name::Lock(lock), asked, from, seen(is_held).unwrap_or(from))
        }]);
        self.query::<()>(cmd("DEL").arg(&key)).await;
        // It has no line, so this is how the other workers get a turn.
        sleep(millis(5)).await;
        true
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> T {
        static CONNECTION: OnceCell<MultiplexedConnection> = OnceCell::const_new();
        let connection = CONNECTION.get_or_init(|| connect_plainly(&self.assignment.url)).await;
        command.query_async(&mut connection.clone()).await.expect("only workers are disturbed")
    }
}
