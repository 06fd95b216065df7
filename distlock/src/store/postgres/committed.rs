//! The claims of work that has committed.
//!
//! A result counts before its claim, so deleting the claim only tidies up and calls the duplicates that wait.
//! Claims are therefore gathered for a moment, and go as one operation.

use std::mem::take;
use std::time::Duration;

use super::database::Database;
use super::op::{Op, Subject};
use crate::runtime::Background;
use crate::store::lease::LeaseId;

const GATHER_FOR: Duration = Duration::from_millis(25);

impl Database {
    /// Deletes a claim whose transaction has stored the result. A shutdown waits for that, and so does the end
    /// of `main`.
    pub(crate) fn drop_claim_soon(&self, claim: LeaseId, background: &Background) {
        let mut gathered = self.committed.lock();
        gathered.push(claim);
        let is_first = gathered.len() == 1;
        drop(gathered);
        if is_first {
            let dropped = background.must_finish(self.clone().gather_and_drop());
            background.runtime().finish_before_exit(dropped);
        }
    }

    async fn gather_and_drop(self) {
        self.connections.runtime.sleep(GATHER_FOR).await;
        // While a deletion is slow, the next one grows. Many small ones would pile up in front of other calls.
        let _one_at_a_time = self.dropping.lock().await;
        let claims = take(&mut *self.committed.lock());
        // An id is a digest, so it has no space.
        let ids: Vec<&str> = claims.iter().map(|claim| &*claim.name).collect();
        let mut op = Op::unlocked("drop_claims", Subject::Record, "").word(ids.join(" "));
        for claim in &claims {
            op = op.number(claim.owner);
        }
        // Alone, since it has its rows out of a group's order. One that stays ends with its result, and its
        // duplicates look again by themselves.
        _ = self.run(op.alone(), Ok).await;
    }
}
