//! Replays what a crowd wrote from inside its sections, and panics at the first broken promise.
//! `worker/crowd.rs` describes the lines. The test adds `killed PROCESS` just before a kill.

use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Journal {
    /// How many lines have been replayed.
    pub length: usize,
    /// Finished sections, by `PROCESS ID`.
    pub sections: HashMap<String, u64>,
    pub names: HashMap<String, Name>,
    killed: HashSet<String>,
}

#[derive(Default)]
pub struct Name {
    /// Finished exclusive sections.
    pub writes: u64,
    /// The mode of each task that is in a section.
    inside: HashMap<String, String>,
    highest_token: u64,
    last_writers_token: u64,
}

impl Journal {
    pub fn replay(&mut self, line: &str) {
        self.length += 1;
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["enter", process, id, mode, ref tokens @ ..] => {
                for (name, token) in tokens.iter().filter_map(|word| word.split_once('=')) {
                    let name = self.names.entry(name.to_owned()).or_default();
                    name.check_room(mode, &self.killed, line);
                    name.check_token(mode, token.parse().expect("a token"), line);
                    name.inside.insert(format!("{process} {id}"), mode.to_owned());
                }
            }
            ["leave", process, id] => {
                let task = format!("{process} {id}");
                for name in self.names.values_mut() {
                    name.writes +=
                        u64::from(name.inside.remove(&task).is_some_and(|m| m == "write"));
                }
                *self.sections.entry(task).or_default() += 1;
            }
            ["killed", process] => _ = self.killed.insert(process.to_owned()),
            _ => panic!("unknown line: {line}"),
        }
    }
}

impl Name {
    fn check_room(&self, mode: &str, killed: &HashSet<String>, line: &str) {
        // A killed task never says that it has left.
        let is_alive = |task: &str| !task.split(' ').next().is_some_and(|it| killed.contains(it));
        let others: Vec<_> = self.inside.iter().filter(|(task, _)| is_alive(task)).collect();
        let room = match mode {
            "write" => 1,
            "read" => usize::MAX,
            permits => permits.parse().expect("a number of permits"),
        };
        let fits = others.len() < room && others.iter().all(|(_, theirs)| *theirs == mode);
        assert!(fits, "`{line}` came while {others:?} held the lock");
    }

    /// Those who share a lock may enter in any order, so only writers order the tokens.
    fn check_token(&mut self, mode: &str, token: u64, line: &str) {
        let floor = if mode == "write" { self.highest_token } else { self.last_writers_token };
        assert!(token > floor, "`{line}` came after the token {floor}");
        self.highest_token = self.highest_token.max(token);
        if mode == "write" {
            self.last_writers_token = token;
        }
    }
}
