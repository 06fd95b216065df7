//! How the events of several processes get to the checker.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use distlock_history::{Event, History, Incident, Time};
use rustix::time::{ClockId, clock_gettime};

/// By `CLOCK_MONOTONIC`, which every process of the machine shares.
pub fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// One process's file of events. Nothing is buffered, so a kill loses none that was recorded.
#[derive(Debug)]
pub struct Recorder(File);

impl Recorder {
    pub fn create(folder: &Path) -> Self {
        let path = folder.join(format!("{}-{}.jsonl", std::process::id(), now()));
        Self(File::options().create_new(true).append(true).open(path).expect("a history file"))
    }

    pub fn record(&self, event: Event) {
        let mut line = serde_json::to_vec(&event).expect("an event is JSON");
        line.push(b'\n');
        (&self.0).write_all(&line).expect("room for the history");
    }

    pub fn note(&self, incident: Incident) {
        self.record(Event::Noted(incident));
    }
}

pub fn read(folder: &Path) -> io::Result<History> {
    let mut history = History::default();
    for file in fs::read_dir(folder)? {
        let (mut file, mut line) = (BufReader::new(File::open(file?.path())?), String::new());
        // A process that is killed can leave its last line unfinished.
        while file.read_line(&mut line)? > 0 && line.ends_with('\n') {
            history.add(serde_json::from_str(&line)?);
            line.clear();
        }
    }
    Ok(history)
}
