//! Capturing what distlock logs.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::{Mutex, Once};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

tokio::task_local! {
    static CAPTURED: RefCell<Logs>;
}

static UNCAPTURED_ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Formatted events, each with its level, target, message and fields.
#[derive(Debug, Default)]
pub struct Logs(pub Vec<String>);

impl Logs {
    /// The events at the level `WARN`.
    pub fn warnings(&self) -> Vec<&str> {
        self.0.iter().map(|event| event.trim()).filter(|event| event.starts_with("WARN")).collect()
    }

    /// Whether any event holds `text`.
    pub fn mention(&self, text: &str) -> bool {
        self.0.iter().any(|event| event.contains(text))
    }
}

/// Awaits `future`, and returns what distlock logged inside it. Other tasks are not captured.
pub async fn capture_logs<T>(future: impl Future<Output = T>) -> (T, Logs) {
    // One global subscriber, because `tracing` caches interest per call site: with a subscriber
    // per test, a parallel test that has none can switch an event off for everybody.
    static SUBSCRIBE: Once = Once::new();
    SUBSCRIBE.call_once(|| {
        // The second is where sqlx reads a URL, and may log its values.
        let targets = ["distlock", "sqlx_postgres::options"].map(|target| (target, Level::TRACE));
        tracing_subscriber::registry()
            .with(Targets::from_iter(targets))
            .with(tracing_subscriber::fmt::layer().without_time().with_writer(|| TaskWriter))
            .init();
    });
    CAPTURED.scope(RefCell::default(), async { (future.await, CAPTURED.with(RefCell::take)) }).await
}

/// The errors that any client's own thread has logged, since this process first captured logs.
pub fn background_errors() -> Logs {
    Logs(UNCAPTURED_ERRORS.lock().expect("no writer has panicked").clone())
}

struct TaskWriter;

impl Write for TaskWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event).into_owned();
        let captured = CAPTURED.try_with(|logs| logs.borrow_mut().0.push(text.clone()));
        if captured.is_err() && text.starts_with("ERROR") {
            UNCAPTURED_ERRORS.lock().expect("no writer has panicked").push(text);
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
