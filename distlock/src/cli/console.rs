//! The terminal. Names, labels and errors are users' text, so all of it is escaped here.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use clap::Args;
use comfy_table::Table;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Map, Value, json};

use super::failure::{Exit, Outcome};

#[derive(Args, Clone, Copy)]
pub(super) struct Console {
    /// Print JSON instead of tables
    #[arg(long, global = true)]
    json: bool,
    /// Do not ask before a change
    #[arg(long, short, global = true)]
    yes: bool,
}

/// One value, as a script and as a person reads it.
pub(super) struct Cell {
    json: Value,
    text: String,
}

/// Each column's name, which is also its name in JSON, and its cell.
pub(super) type Row = Vec<(&'static str, Cell)>;

impl Cell {
    pub(super) fn of(value: impl Into<Value>) -> Self {
        let json = value.into();
        let text = match &json {
            Value::Null => "-".to_owned(),
            Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.to_owned(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        Self { json, text }
    }

    /// In JSON it is a number of seconds.
    pub(super) fn duration(duration: Option<Duration>) -> Self {
        let Some(duration) = duration else { return Self::of(()) };
        let whole = Duration::from_secs(duration.as_secs());
        Self {
            json: duration.as_secs_f64().into(),
            text: humantime::format_duration(whole).to_string(),
        }
    }

    pub(super) fn time(time: Option<SystemTime>) -> Self {
        Self::of(time.map(|time| humantime::format_rfc3339_seconds(time).to_string()))
    }
}

impl Console {
    /// `none` is what a person reads in place of an empty table.
    pub(super) fn list(self, rows: Vec<Row>, none: &str) -> Outcome {
        match (self.json, rows.is_empty()) {
            (true, _) => self.print_json(&rows.into_iter().map(object).collect()),
            (false, true) => self.print(none),
            (false, false) => self.print(&table(rows)),
        }
    }

    /// One thing's fields, and under them its parts.
    pub(super) fn show(self, fields: Row, (name, parts): (&str, Vec<Row>)) -> Outcome {
        if self.json {
            let mut whole = object(fields);
            whole[name] = parts.into_iter().map(object).collect();
            return self.print_json(&whole);
        }
        let lines = fields.into_iter().map(|(name, cell)| vec![name.replace('_', " "), cell.text]);
        self.print(&aligned(lines))?;
        if parts.is_empty() { Ok(()) } else { self.print(&format!("\n{}", table(parts))) }
    }

    /// Says what was done.
    pub(super) fn report(self, done: &str) -> Outcome {
        if self.json {
            self.print_json(&json!({ "done": done }))
        } else {
            self.print(&printable(done))
        }
    }

    pub(super) fn complain(self, text: &str) {
        _ = writeln!(io::stderr(), "error: {}", printable(text));
    }

    pub(super) fn confirm(self, question: &str) -> Outcome {
        if self.yes {
            return Ok(());
        }
        write!(io::stderr(), "{} [y/N] ", printable(question))?;
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer)? == 0 {
            writeln!(io::stderr())?;
        }
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Exit::Refused.because("nothing was changed; answer y, or give --yes")),
        }
    }

    /// Shown only on a terminal, and cleared when it is dropped.
    pub(super) fn progress(self, doing: &'static str) -> ProgressBar {
        let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
        let bar = ProgressBar::new_spinner().with_message(doing);
        let bar = bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        bar.enable_steady_tick(Duration::from_millis(200));
        bar
    }

    pub(super) async fn while_waiting<F: Future>(self, doing: &'static str, work: F) -> F::Output {
        let _shown = self.progress(doing);
        work.await
    }

    /// Only for text that is distlock's own, or escaped.
    pub(super) fn print(self, text: &str) -> Outcome {
        match writeln!(io::stdout(), "{text}") {
            // As under `head`, whose reader has all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }

    /// In ASCII, because JSON itself lets some control characters through.
    fn print_json(self, value: &Value) -> Outcome {
        let mut ascii = String::new();
        for unit in format!("{value:#}").encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => ascii.push(byte.into()),
                _ => _ = write!(ascii, "\\u{unit:04x}"),
            }
        }
        self.print(&ascii)
    }
}

pub(super) fn printable(text: &str) -> String {
    text.escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'")
}

fn object(row: Row) -> Value {
    Value::Object(Map::from_iter(row.into_iter().map(|(name, cell)| (name.to_owned(), cell.json))))
}

fn table(rows: Vec<Row>) -> String {
    let names =
        rows.first().into_iter().flatten().map(|(name, _)| name.replace('_', " ").to_uppercase());
    let header = names.collect();
    let lines = rows.into_iter().map(|row| row.into_iter().map(|(_, cell)| cell.text).collect());
    aligned(std::iter::once(header).chain(lines))
}

fn aligned(lines: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.add_rows(lines.map(|line| line.iter().map(|text| printable(text)).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
