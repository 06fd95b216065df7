//! Moving a Cluster slot, in the steps that `redis-cli --cluster reshard` takes.

use crate::{Cluster, PATIENCE, RedisServer};

/// A slot on its way from one primary to the next. Neither may fail over until it has arrived.
#[derive(Debug)]
#[must_use = "the slot stays between two nodes until `finish`"]
pub struct SlotMove<'a> {
    /// The node that gives the slot up.
    pub from: usize,
    /// The node that gets it.
    pub to: usize,
    cluster: &'a Cluster,
    slot: String,
}

impl Cluster {
    /// Moves the slot of `key` to another primary.
    pub async fn move_slot(&self, key: &str) {
        self.begin_slot_move(key).await.finish().await;
    }

    /// Marks the slot of `key` as moving to another primary. Its keys stay where they are, and
    /// new ones go to the other node by ASK.
    pub async fn begin_slot_move(&self, key: &str) -> SlotMove<'_> {
        let from = self.primary_of(key).await;
        let primaries = self.primaries().await;
        let to = primaries.iter().copied().find(|&node| node > from).unwrap_or(primaries[0]);
        let moving = SlotMove { from, to, cluster: self, slot: Self::slot(key).to_string() };
        moving.set(to, "IMPORTING", from).await;
        moving.set(from, "MIGRATING", to).await;
        moving
    }
}

impl SlotMove<'_> {
    /// Moves one key, if the old node has it.
    pub async fn move_key(&self, key: &str) {
        let port = self.cluster.nodes[self.to].listening_port().to_string();
        let timeout = PATIENCE.as_millis().to_string();
        let migrate = ["MIGRATE", "127.0.0.1", &port, key, "0", &timeout, "REPLACE"];
        self.server(self.from).query::<()>(&migrate).await;
    }

    /// Moves up to `count` of the slot's keys, one by one, and returns how many it found.
    pub async fn move_keys(&self, count: usize) -> usize {
        let list = ["CLUSTER", "GETKEYSINSLOT", &self.slot, &count.to_string()];
        let keys: Vec<String> = self.server(self.from).query(&list).await;
        for key in &keys {
            self.move_key(key).await;
        }
        keys.len()
    }

    /// Moves the remaining keys, and gives the slot to its new owner.
    pub async fn finish(self) {
        while self.move_keys(100).await > 0 {}
        let others = self.cluster.primaries().await.into_iter().filter(|&node| node != self.to);
        for node in std::iter::once(self.to).chain(others) {
            self.set(node, "NODE", self.to).await;
        }
    }

    async fn set(&self, on: usize, state: &str, other: usize) {
        let set = ["CLUSTER", "SETSLOT", &self.slot, state, &self.cluster.ids[other]];
        self.server(on).query::<()>(&set).await;
    }

    fn server(&self, node: usize) -> &RedisServer {
        &self.cluster.nodes[node].server
    }
}
