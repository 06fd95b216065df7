//! The claims of work that has committed.
//!
//! Such a claim has no more say, because a result counts before it. Deleting it only tidies up and calls the
//! duplicates that wait. So claims are gathered for a moment, and go as one operation.

use std::mem::take;
use std::time::Duration;

use super::database::Database;
use super::op::{Op, Subject};
use crate::runtime::Background;
use crate::store::lease::LeaseId;

const GATHER_FOR: Duration = Duration::from_millis(25);

impl Database {
    /// Deletes a claim whose transaction has stored the result. A shutdown waits for that.
    pub(crate) fn drop_claim_soon(&self, claim: LeaseId, background: &Background) {
        let mut gathered = self.committed.lock();
        gathered.push(claim);
        let is_first = gathered.len() == 1;
        drop(gathered);
        if is_first {
            drop(background.must_finish(self.clone().gather_and_drop()));
        }
    }

    async fn gather_and_drop(self) {
        self.connections.runtime.sleep(GATHER_FOR).await;
        let claims = take(&mut *self.committed.lock());
        // An id is a digest, so it has no space.
        let ids: Vec<&str> = claims.iter().map(|claim| &*claim.name).collect();
        let mut op = Op::unlocked("drop_claims", Subject::Record, "").word(ids.join(" "));
        for claim in &claims {
            op = op.number(claim.owner);
        }
        // One that stays is swept when it expires, and its duplicates look again by themselves.
        _ = self.run(op, Ok).await;
    }
}
