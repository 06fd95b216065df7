//! Seeded properties of the fingerprint: no respelling changes it, and every change of value does.

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::fingerprint;
use crate::support::{FORM, JSON};

type Fields = BTreeMap<String, Vec<String>>;

#[tokio::main(flavor = "current_thread")]
async fn is_retry(first: (&str, &str), second: (&str, &str)) -> bool {
    fingerprint::is_retry(first, second).await
}

/// Makes the choices among equal spellings, from generated numbers.
#[derive(Clone, Debug)]
struct Speller(Vec<usize>);

impl Speller {
    fn pick(&mut self, choices: usize) -> usize {
        self.0.rotate_left(1);
        self.0[0] % choices
    }

    fn shuffle<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        (1..=items.len()).rev().map(|left| items.swap_remove(self.pick(left))).collect()
    }

    fn json(&mut self, value: &Value) -> String {
        let text = match value {
            Value::String(text) => self.json_string(text),
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| self.json(item)).collect();
                format!("[{}]", items.join(","))
            }
            Value::Object(members) => {
                let member = |(name, value): (&String, _)| {
                    format!("{}:{}", self.json_string(name), self.json(value))
                };
                let members = members.iter().map(member).collect();
                format!("{{{}}}", self.shuffle(members).join(","))
            }
            scalar => scalar.to_string(),
        };
        let [before, after] = [(); 2].map(|()| ["", " ", "\t", "\r\n "][self.pick(4)]);
        format!("{before}{text}{after}")
    }

    fn json_string(&mut self, text: &str) -> String {
        let spell = |char: char| match self.pick(2) {
            0 if !matches!(char, '"' | '\\' | '\0'..' ') => char.to_string(),
            _ => {
                char.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
            }
        };
        format!("\"{}\"", text.chars().map(spell).collect::<String>())
    }

    /// The fields in any order that keeps the order of each name's values.
    fn interleave<'a>(&mut self, fields: &'a Fields) -> Vec<(&'a str, &'a str)> {
        let names = fields.iter().flat_map(|(name, values)| values.iter().map(move |_| name));
        let mut left: BTreeMap<_, _> =
            fields.iter().map(|(name, all)| (name, all.iter())).collect();
        let next = |name: &'a String| (&**name, &**left.get_mut(name).unwrap().next().unwrap());
        self.shuffle(names.collect()).into_iter().map(next).collect()
    }

    fn form(&mut self, fields: &Fields) -> String {
        let pairs = self.interleave(fields).into_iter();
        let pairs =
            pairs.map(|(name, value)| [name, value].map(|text| self.escape(text)).join("="));
        pairs.collect::<Vec<_>>().join("&")
    }

    fn escape(&mut self, text: &str) -> String {
        let spell = |byte: u8| match self.pick(3) {
            0 if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
            0 if byte == b' ' => "+".to_owned(),
            1 => format!("%{byte:02x}"),
            _ => format!("%{byte:02X}"),
        };
        text.bytes().map(spell).collect()
    }

    /// The media type and the body.
    fn multipart(&mut self, fields: &Fields) -> (String, String) {
        let boundary = format!("boundary{}", self.pick(1_000_000));
        let part = |(name, value)| {
            let head = format!("Content-Disposition: form-data; name=\"{name}\"");
            format!("--{boundary}\r\n{head}\r\n\r\n{value}\r\n")
        };
        let parts: String = self.interleave(fields).into_iter().map(part).collect();
        (format!("multipart/form-data; boundary={boundary}"), format!("{parts}--{boundary}--\r\n"))
    }
}

fn speller() -> impl Strategy<Value = Speller> {
    vec(any::<usize>(), 31).prop_map(Speller)
}

/// Short, and rich in the characters that mean something to a parser.
const TEXT: &str = r#"[ab1 ,:&=+%"\\\[\]{}\r\né😀-]{0,5}"#;

fn json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e9..1e9).prop_map(|number: f64| Value::from(number)),
        TEXT.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 30, 5, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::from),
            btree_map(TEXT, inner, 0..5).prop_map(Value::from_iter),
        ]
    })
}

fn fields() -> impl Strategy<Value = Fields> {
    btree_map("[ab ]{1,3}", vec(TEXT, 1..3), 1..5)
}

/// The part of `value` that the speller's choices lead to.
fn some_part<'a>(value: &'a mut Value, speller: &mut Speller) -> &'a mut Value {
    let size = value.as_array().map(Vec::len).or(value.as_object().map(|members| members.len()));
    let Some(size @ 1..) = size else { return value };
    let index = speller.pick(size);
    let part = match value {
        Value::Object(members) => members.values_mut().nth(index).unwrap(),
        items => &mut items[index],
    };
    some_part(part, speller)
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn respelled_json_is_a_retry(value in json(), mut speller in speller()) {
        prop_assert!(is_retry((JSON, &value.to_string()), (JSON, &speller.json(&value))));
    }

    #[test]
    fn json_with_one_value_changed_is_not(value in json(), new in json(), mut speller in speller()) {
        let mut changed = value.clone();
        *some_part(&mut changed, &mut speller) = new;
        prop_assume!(changed != value);
        prop_assert!(!is_retry((JSON, &speller.json(&value)), (JSON, &speller.json(&changed))));
    }

    #[test]
    fn a_respelled_form_is_a_retry(fields in fields(), mut speller in speller()) {
        prop_assert!(is_retry((FORM, &speller.form(&fields)), (FORM, &speller.form(&fields))));
        let (one, other) = (speller.multipart(&fields), speller.multipart(&fields));
        prop_assert!(is_retry((&one.0, &one.1), (&other.0, &other.1)));
    }

    #[test]
    fn a_form_with_one_value_changed_is_not(fields in fields(), new in TEXT, mut speller in speller()) {
        let mut changed = fields.clone();
        changed.values_mut().nth(speller.pick(fields.len())).unwrap()[0] = new;
        prop_assume!(changed != fields);
        prop_assert!(!is_retry((FORM, &speller.form(&fields)), (FORM, &speller.form(&changed))));
        let (one, other) = (speller.multipart(&fields), speller.multipart(&changed));
        prop_assert!(!is_retry((&one.0, &one.1), (&other.0, &other.1)));
    }
}
