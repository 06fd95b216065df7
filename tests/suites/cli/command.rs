//! Running the command.

use std::path::PathBuf;
use std::process::Stdio;

use distlock_tests::{Fixture, secs, within};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::example::{Ending, built};

pub type Test = Result<(), axum::BoxError>;

/// Runs each named `async fn(&Fixture) -> Test` on Redis, in a Cluster and on PostgreSQL.
#[macro_export]
macro_rules! on_each_store {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            async fn $test(store: &distlock_tests::Fixture) {
                super::$test(store).await.unwrap();
            }
            mod on {
                distlock_tests::contract!(@on $test: standalone, cluster, #[ignore = "it needs PostgreSQL"] postgres);
            }
        })+
    };
}

pub struct Distlock {
    program: PathBuf,
    url: String,
    prefix: String,
}

impl Distlock {
    /// `DISTLOCK_TEST_COMMAND` names an installed copy to run in place of this checkout's.
    pub fn at(url: &str) -> Self {
        let installed = std::env::var_os("DISTLOCK_TEST_COMMAND");
        let program = installed.map_or_else(|| built("--bin", "distlock"), PathBuf::from);
        Self { program, url: url.to_owned(), prefix: "distlock".to_owned() }
    }

    pub fn of(store: &Fixture) -> Self {
        Self { prefix: store.prefix().to_owned(), ..Self::at(&store.url()) }
    }

    /// With `answer` typed in. No output may have a control character, other than a line's end.
    pub async fn answering(&self, answer: &str, arguments: &[&str]) -> Ending {
        let mut command = Command::new(&self.program);
        command.args(arguments).env("DISTLOCK_URL", &self.url).env("DISTLOCK_PREFIX", &self.prefix);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.kill_on_drop(true).spawn().expect("the command starts");
        // It may have ended without asking.
        _ = process.stdin.take().expect("a pipe").write_all(answer.as_bytes()).await;
        let exit = within(secs(90), "the command ends", process.wait_with_output()).await.unwrap();
        let [output, errors] = [exit.stdout, exit.stderr].map(|it| String::from_utf8(it).unwrap());
        let is_harmful = |char: char| char.is_control() && char != '\n' || char == '\u{202e}';
        assert!(
            !output.contains(is_harmful) && !errors.contains(is_harmful),
            "{output:?} {errors:?}"
        );
        Ending { code: exit.status.code(), output, errors }
    }

    pub async fn text(&self, arguments: &[&str]) -> String {
        let ending = self.answering("", arguments).await;
        assert_eq!(ending.code, Some(0), "{arguments:?}: {ending:#?}");
        ending.output
    }

    pub async fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[arguments, &["--json"]].concat()).await).expect("JSON")
    }

    /// Asserts that it fails with this code and one line, and gives that.
    pub async fn failure(&self, code: i32, arguments: &[&str]) -> String {
        let ending = self.answering("", arguments).await;
        assert_eq!((ending.code, ending.errors.lines().count()), (Some(code), 1), "{ending:#?}");
        ending.errors
    }
}

/// Text that would retitle a terminal, forge a line and reverse the rest.
pub const HOSTILE: &str = "a\u{1b}]0;title\u{7}\nb\u{9b}31m\u{7f}\u{202e}c";
