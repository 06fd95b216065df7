//! Whether unparsed code uses a name. Shadowing is not seen, so a yes may be wrong.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Whether `name` occurs at all, also in a string, where a macro may find it.
pub(super) fn mentions(code: &TokenStream, name: &str) -> bool {
    code.clone().into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(&group.stream(), name),
        TokenTree::Punct(_) => false,
        word_or_literal => word_or_literal
            .to_string()
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .any(|word| word == name),
    })
}

/// Whether `name` is used other than for one of its fields.
pub(super) fn uses_whole(code: &TokenStream, name: &str) -> bool {
    let tokens = Vec::from_iter(code.clone());
    let is_dot = |at| matches!(tokens.get(at), Some(TokenTree::Punct(dot)) if dot.as_char() == '.');
    let is_call = |at| matches!(tokens.get(at), Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Parenthesis);
    tokens.iter().enumerate().any(|(at, token)| match token {
        TokenTree::Group(group) => uses_whole(&group.stream(), name),
        TokenTree::Ident(word) => {
            word.to_string().trim_start_matches("r#") == name
                && !at.checked_sub(1).is_some_and(is_dot)
                && (!is_dot(at + 1) || is_call(at + 3))
        }
        TokenTree::Literal(text) => {
            [':', '}'].iter().any(|end| text.to_string().contains(&format!("{{{name}{end}")))
        }
        TokenTree::Punct(_) => false,
    })
}
