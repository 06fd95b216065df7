//! Whether leases can be renewed, and keeping it so.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::endpoint::Primary;
use super::fault;
use super::layout::tag_of_slot;
use super::route::Route;
use super::script::Call;
use super::survey::{PROBE, Shape, Survey, scattered};
use crate::error::Result;
use crate::runtime::backoff;

/// Shorter than the time after which servers and load balancers close an idle connection.
const HEARTBEAT: Duration = Duration::from_secs(20);

pub(super) async fn open_lifeline(route: &Arc<Route>) -> Result<()> {
    let (lifeline, timeout) = (route.lifeline.clone(), route.timeout);
    let open = async move { lifeline.session(timeout).await.map(drop).map_err(fault::classify) };
    route.on_own_thread(open).await
}

/// Does what a renewal does, by the way that renewals go, on every primary.
pub(super) async fn ping(route: &Arc<Route>, survey: &Arc<Survey>) -> Result<()> {
    route.on_own_thread(touch_each_primary(route.clone(), survey.clone())).await
}

async fn touch_each_primary(route: Arc<Route>, survey: Arc<Survey>) -> Result<()> {
    let touch_each = async {
        let tags: Vec<_> = match survey.shape(&route.lifeline).await? {
            Shape::Proxied { .. } => scattered().collect(),
            _ => primaries(&route).await?.iter().map(|it| tag_of_slot(it.slot).into()).collect(),
        };
        try_join_all(tags.into_iter().map(|tag| touch(&route, tag))).await.map(drop)
    };
    // A little longer than a call, so that a silent connection is known as such.
    let limit = route.timeout + Duration::from_millis(20);
    let touched = route.endpoint.runtime.timeout(limit, touch_each).await;
    touched.unwrap_or_else(|| Err(fault::classify(fault::timed_out())))
}

async fn primaries(route: &Route) -> Result<Vec<Primary>> {
    let session = route.lifeline.session(route.timeout).await.map_err(fault::classify)?;
    let primaries = route.endpoint.primaries(session.connection());
    let found = route.endpoint.within(route.timeout, primaries).await;
    found.map_err(|error| fault::classify(route.endpoint.excuse_rotation(error)))
}

/// Passes if the ACL allows neither key: the server has answered, and no more can be known.
async fn touch(route: &Route, tag: u64) -> Result<()> {
    for key in [route.layout.probe(tag, 1), route.layout.queue_probe(tag)] {
        match route.call_one(&route.lifeline, Call::new(&PROBE, "touch", [key])).await {
            Err(error) if fault::is_forbidden_key(&error) => {}
            touched => return touched.map(drop),
        }
    }
    Ok(())
}

/// For a client that was not connected at its start. Runs on the client's own thread.
pub(super) async fn until_reached(route: &Route, survey: &Survey) {
    let runtime = &route.endpoint.runtime;
    for (tries, pause) in backoff(runtime.random()).enumerate() {
        let Err(error) = survey.shape(&route.lifeline).await else { return };
        if tries == 0 {
            tracing::warn!(%error, "cannot reach Redis yet; calls fail until that changes");
        }
        runtime.sleep(pause).await;
    }
}

/// Keeps the lifeline open, and what is known of the servers fresh. Runs on the client's own thread.
pub(super) async fn keep_alive(route: Arc<Route>, survey: Arc<Survey>) {
    loop {
        route.endpoint.runtime.sleep(HEARTBEAT).await;
        _ = ping(&route, &survey).await;
        _ = survey.settled_shape(&route.lifeline).await;
    }
}
