//! Recognises a placeholder that is written as another tool would have it. It is plain text here,
//! and so gives every call the same key.

pub(super) struct Foreign {
    /// The parameter and fields that were meant.
    pub(super) path: String,
    /// False where the spelling is ordinary key text too, as `user:id` is.
    pub(super) is_certain: bool,
}

/// The first certain spelling of one of `parameters` in `key`, or else the first doubtful one.
pub(super) fn find(key: &str, parameters: &[String]) -> Option<Foreign> {
    let found = key.char_indices().flat_map(|(at, _)| {
        let (before, rest) = key.split_at(at);
        let named = parameters.iter().filter_map(move |name| by_name(before, rest, name));
        named.chain(by_position(before, rest, parameters))
    });
    found.min_by_key(|foreign| !foreign.is_certain)
}

/// The path of the first parameter that is spelt `{name}` or `{name.field}`.
pub(super) fn braced(key: &str, parameters: &[String]) -> Option<String> {
    key.split('{').skip(1).find_map(|rest| {
        let (word, after) = split_word(rest);
        let is_braced = parameters.iter().any(|name| name == word) && after.starts_with(['}', '.']);
        is_braced.then(|| format!("{word}{}", split_fields(after).0))
    })
}

fn by_name(before: &str, rest: &str, name: &str) -> Option<Foreign> {
    let (word, after) = split_word(rest);
    // In `#a_#b` the underscore is a separator.
    let is_exact = word == name || word.trim_end_matches('_') == name;
    let is_alike = folded(word) == folded(name)
        || (word, name) == ("this", "self")
        || word.strip_prefix(name).is_some_and(|suffix| suffix.starts_with('_'));
    if word.is_empty() || before.ends_with(is_word) || !(is_exact || is_alike) {
        return None;
    }
    let (fields, after) = split_fields(after);
    let is_bare_path = before.is_empty() && after.is_empty() && !fields.is_empty();
    let is_certain = marks_a_placeholder(before, after).or(is_bare_path.then_some(false))?;
    Some(Foreign { path: format!("{name}{fields}"), is_certain: is_certain && is_exact })
}

/// Whether the text around a name certainly makes it a placeholder, or `None` if it does not at all.
fn marks_a_placeholder(before: &str, after: &str) -> Option<bool> {
    let opening = before.trim_end_matches([' ', '*', '&', '.', '=', '!', '?', '+']);
    let closing = after.trim_start();
    match (before.chars().next_back()?, opening.chars().next_back()) {
        ('#' | '$', _) => Some(true),
        // `{user:1}` is a hash tag.
        (_, Some('{')) => Some(
            closing.starts_with(['}', '!', '|', '[', '=', '?', '.'])
                || closing.strip_prefix(':').is_some_and(is_format),
        ),
        (_, Some('[')) if closing.starts_with(']') => Some(true),
        (_, Some('(')) if closing.starts_with(')') => {
            Some(["%(", "$(", "#(", "\\("].iter().any(|mark| opening.ends_with(mark)))
        }
        (':', _) => {
            Some(before == ":" || ["/:", "_:", "-:", "{:"].iter().any(|end| before.ends_with(end)))
        }
        ('%', _) => Some(after.starts_with('%')),
        ('@' | '*', _) | (_, Some('%' | '\'' | '"')) => Some(false),
        _ => None,
    }
}

/// Whether `text` starts as what follows the colon in `{id:?}` does.
fn is_format(text: &str) -> bool {
    text.starts_with(['?', '#', '0', '^', '.', '+', '-', '}'])
        || ["x}", "X}", "x?", "d}", "s}"].iter().any(|format| text.starts_with(format))
}

fn by_position(before: &str, rest: &str, parameters: &[String]) -> Option<Foreign> {
    let numbered = |mark| {
        let digits = rest.strip_prefix(mark)?;
        let after = digits.trim_start_matches(|next: char| next.is_ascii_digit());
        Some((digits.strip_suffix(after)?.parse::<usize>().ok()?, after))
    };
    let starts_with_any = |marks: &[&str]| marks.iter().find_map(|mark| rest.strip_prefix(mark));
    let is_closed = |after: &str| after.starts_with('}') || after.starts_with(":?");
    let (position, after, is_certain) = if let Some((position, after)) =
        ["#p", "#a", "#root.args[", "#args["].into_iter().find_map(numbered)
    {
        (position, after.trim_start_matches(']'), true)
    } else if let Some((position, after)) = numbered("$").or_else(|| numbered("${")) {
        (position.saturating_sub(1), after, false)
    } else if let Some((position, _)) = numbered("{").filter(|(_, after)| is_closed(after)) {
        // A lone `{1}` is more likely a hash tag, since positions start at zero.
        (position, "", position == 0)
    } else if rest.starts_with("{}") || rest.strip_prefix("{:").is_some_and(is_format) {
        (0, "", true)
    } else {
        let after = starts_with_any(&["%s", "%d", "%v", "%r", "%i", "%1$s", "%1$d", "#root.args"])?;
        (0, after, !before.ends_with('%'))
    };
    if after.starts_with(char::is_alphanumeric) {
        return None;
    }
    // `self` has no position, but is what was meant where there is nothing else.
    let skipped = usize::from(parameters.len() > 1 && parameters[0] == "self");
    let name = parameters.get(position.checked_add(skipped)?)?;
    Some(Foreign { path: format!("{name}{}", split_fields(after).0), is_certain })
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|letter| !is_word(letter)).unwrap_or(text.len()))
}

/// Splits after a leading `.a.b`, which ends before a method call or a separating underscore.
fn split_fields(text: &str) -> (&str, &str) {
    let mut rest = text;
    while let Some((field, after)) = rest.strip_prefix('.').map(split_word)
        && !field.is_empty()
        && !after.starts_with('(')
    {
        rest = after;
    }
    (text[..text.len() - rest.len()].trim_end_matches('_'), rest)
}

/// The same for `order_id`, `orderId` and `ORDER_ID`.
fn folded(word: &str) -> String {
    word.replace('_', "").to_lowercase()
}

#[cfg(test)]
mod tests {
    fn find(key: &str) -> Option<(String, bool)> {
        let parameters = ["self", "order", "id", "room_id"].map(String::from);
        super::find(key, &parameters).map(|foreign| (foreign.path, foreign.is_certain))
    }

    #[test]
    fn other_tools_spellings_are_certain() {
        for (path, keys) in [
            ("id", "#id a_#id {#id} #{id} #{#id} ${id} $id $(id) :id a/:id/b a_:id {:id} {*id}"),
            ("id", "{{id}} {id:?} {id:08} {id!r} ${id:-0} %(id)s %{id} %id% [id] [...id] #id_#a"),
            ("id", "#p1 #a1 #root.args[1] 'a'+#id user:order_#id é#id"),
            ("order", "#p0 #a0_b {} {0} {:?} a_%s %d_b #root.args #order.getId()"),
            ("order.id", "#order.id $order.id_#b {order.id:?} #p0.id #root.args[0].id"),
            ("self.a.0", "#self.a.0"),
        ] {
            for key in keys.split(' ') {
                assert_eq!(find(key), Some((path.into(), true)), "{key}");
            }
        }
        assert_eq!(find("a_{{ id }}"), Some(("id".into(), true)));
    }

    #[test]
    fn what_may_be_ordinary_text_is_doubtful() {
        for (path, keys) in [
            ("id", "user:id a::id user:id:b admin@id a(id) {id:1} {id-a} a%id $2 {1} $id_lock"),
            ("room_id", "#roomId $ROOM_ID {roomId}"),
            ("order.id", "order.id"),
            ("self.name", "#this.name"),
        ] {
            for key in keys.split(' ') {
                assert_eq!(find(key), Some((path.into(), false)), "{key}");
            }
        }
    }

    #[test]
    fn text_that_spells_no_parameter_passes() {
        let keys = "chat#general order order_id a-id id:a #identity {tag} 100%sure %d0 #p9 #a1b \
                    {99999999999999999999999} {18446744073709551615} a.id # { é";
        for key in keys.split(' ') {
            assert_eq!(find(key), None, "{key}");
        }
        assert!(super::find("{}_%s_#p0", &[]).is_none());
    }
}
