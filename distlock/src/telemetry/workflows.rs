//! The events and metrics of workflows.

use std::fmt::Display;

use crate::error::Error;

pub(crate) fn workflow_resumed(workflow: &str, record: &impl Display, attempts: u32) {
    tracing::info!(?workflow, %record, attempts, "a workflow is resumed");
    count!("distlock_workflows_resumed_total", "workflow" => workflow.to_owned());
}

pub(crate) fn workflow_failed(workflow: &str, record: &impl Display, attempts: u32) {
    tracing::error!(?workflow, %record, attempts, "a workflow has failed its last attempt");
    count!("distlock_workflows_failed_total", "workflow" => workflow.to_owned());
}

pub(crate) fn workflow_not_resumed(workflow: &str, record: &impl Display, error: &Error) {
    tracing::error!(?workflow, %record, %error, "a workflow cannot be resumed here; it is kept");
}
