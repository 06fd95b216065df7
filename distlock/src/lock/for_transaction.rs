//! Taking a lock inside transactional work, which must hold it until its transaction has ended.
//!
//! The names that neither the transaction nor an enclosing call has yet are taken for the transaction. The
//! caller then enters all of its names again, as a nested call would.

use std::sync::Arc;

use super::guard::Guard;
use super::reentry::Frame;
use super::taking::{Taken, Taking};
use crate::error::{Error, Result};
use crate::transaction::KeptLocks;

impl Taking<'_> {
    pub(super) async fn take_for_transaction(&self, kept: Arc<KeptLocks>) -> Result<Taken> {
        let frames = self.have_kept(&kept).await?;
        if !frames.iter().all(|frame| frame.lease.is_held()) {
            return Err(Error::lost());
        }
        let (mut guard, turns) = Taking { kept: &frames, ..*self }.take_all().await?;
        guard.owned.kept = Some(Box::new((turns, frames)));
        Ok((guard, Vec::new()))
    }

    /// Gives the transaction's frames that have the call's names.
    async fn have_kept(&self, kept: &Arc<KeptLocks>) -> Result<Vec<Arc<Frame>>> {
        let (lines, mode) = (&self.lock.lines, self.lock.options.mode()?);
        let runtime = &lines.core.runtime;
        let mut missing = self.lock.clone();
        missing.names.retain(|name| Frame::find(self.enclosing, lines, name).is_none());
        let turn = tokio::task::unconstrained(kept.turn_to_take(&missing.names));
        let _turn =
            runtime.timeout(runtime.until(self.deadline), turn).await.ok_or_else(Error::busy)?;
        let mut frames = kept.frames_of(lines, &missing.names);
        missing.names.retain(|name| frames.iter().all(|frame| !frame.has(lines, name)));
        if !missing.names.is_empty() {
            kept.check_new(mode)?;
            let anew =
                Taking { lock: &missing, deadline: self.deadline, enclosing: &None, kept: &[] };
            let (Guard { lease, mut owned }, _) = anew.take_all().await?;
            owned.timer = Some(self.lock.timer(runtime.now()));
            frames.push(kept.keep(Frame::new(lease, owned, Vec::new(), None))?);
        }
        Ok(frames)
    }
}
