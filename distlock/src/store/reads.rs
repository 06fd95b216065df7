//! Lets callers that want the same large value at the same time share one read of it.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Shared;
use parking_lot::Mutex;

use crate::store::lease::Reply;

type Data = Option<Arc<Vec<u8>>>;

#[derive(Default)]
pub(super) struct SharedReads(Mutex<HashMap<String, Shared<Reply<Data>>>>);

impl SharedReads {
    /// `version` names a value that never changes, so a read that began earlier is as good.
    pub(super) fn join_or(
        self: &Arc<Self>,
        version: String,
        start: impl FnOnce() -> Reply<Data>,
    ) -> Shared<Reply<Data>> {
        let mut reads = self.0.lock();
        let read = reads.entry(version).or_insert_with_key(|version| {
            let (reads, version) = (Arc::downgrade(self), version.clone());
            let forget = move |_: &_| {
                if let Some(reads) = reads.upgrade() {
                    reads.0.lock().remove(&version);
                }
            };
            start().inspect(forget).boxed().shared()
        });
        read.clone()
    }
}
