//! Two versions on one site. A scenario knows them only as the first and the second.

use crate::process::Process;
use crate::site::Site;

const RELEASED: &str = "DISTLOCK_RELEASED_WORKER";
const CURRENT: &str = "DISTLOCK_CURRENT_WORKER";

pub struct Fleet {
    site: Site,
    first: String,
    second: String,
}

impl Fleet {
    pub fn released_first(site: Site) -> Self {
        Self { site, first: path_in(RELEASED), second: path_in(CURRENT) }
    }

    pub fn current_first(site: Site) -> Self {
        Self { site, first: path_in(CURRENT), second: path_in(RELEASED) }
    }

    pub async fn first(&self, label: &'static str) -> Process {
        Process::start(&self.first, label, &self.site).await
    }

    pub async fn second(&self, label: &'static str) -> Process {
        Process::start(&self.second, label, &self.site).await
    }

    /// The process `a` of the first version, and `b` of the second.
    pub async fn pair(&self) -> (Process, Process) {
        tokio::join!(self.first("a"), self.second("b"))
    }
}

pub fn path_in(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run tests/upgrade"))
}
