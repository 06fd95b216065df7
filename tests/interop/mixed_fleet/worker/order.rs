//! The words of an order: first those with fixed places, then `flag`s and `option=value`s.

use std::time::Duration;

#[derive(Clone)]
pub struct Order(Vec<String>);

impl Order {
    pub fn new(words: impl Iterator<Item: Into<String>>) -> Self {
        Self(words.map(Into::into).collect())
    }

    pub fn word(&self, place: usize) -> &str {
        &self.0[place]
    }

    pub fn after(&self, words: usize) -> Self {
        Self(self.0[words..].to_vec())
    }

    pub fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|word| word == flag)
    }

    pub fn text(&self, option: &str) -> Option<&str> {
        self.0.iter().find_map(|word| word.strip_prefix(option)?.strip_prefix('='))
    }

    pub fn number(&self, option: &str) -> Option<u32> {
        self.text(option).map(|text| text.parse().expect("a number"))
    }

    pub fn time(&self, option: &str) -> Option<Duration> {
        self.number(option).map(|millis| Duration::from_millis(millis.into()))
    }

    pub fn unknown(&self) -> ! {
        panic!("unknown order: {}", self.0.join(" "))
    }
}
