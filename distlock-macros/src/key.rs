//! A key: a template, or an expression that computes its text.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Lit, Result};

use crate::function::Function;
use crate::literals::{string, ungrouped};
use crate::template::Template;

pub(crate) enum Key<'a> {
    Template(Template),
    Computed(&'a Expr),
}

impl<'a> Key<'a> {
    pub(crate) fn read(key: &'a Expr, function: &Function, max_bytes: usize) -> Result<Self> {
        match string(key) {
            Some(text) => Template::read(text, function, max_bytes).map(Self::Template),
            None => refuse_placeholders(key, function).map(|()| Self::Computed(key)),
        }
    }

    /// For a key that gives wrong results if every call shares it.
    pub(crate) fn refuse_constant(self, function: &Function) -> Result<Self> {
        let (is_constant, span) = match &self {
            Self::Template(template) => (template.is_constant(), template.span),
            Self::Computed(key) => (
                !function.bindings().any(|(_, name)| uses(&key.to_token_stream(), &name)),
                key.span(),
            ),
        };
        if is_constant {
            let fault = "this key names no parameter, so every call would be a repeat of the first; \
                         write one as in `\"charge_<order.id>\"`";
            return Err(Error::new(span, fault));
        }
        Ok(self)
    }

    pub(crate) fn template(&self) -> Option<&Template> {
        if let Self::Template(template) = self { Some(template) } else { None }
    }

    /// An expression for its `String`.
    pub(crate) fn render(&self, root: &TokenStream) -> TokenStream {
        match self {
            Self::Template(template) => template.render(root),
            Self::Computed(key) => quote_spanned!(key.span()=> #root::__private::name(&(#key))),
        }
    }
}

/// An expression for the names in `list`, which leaves a parameter where it is.
pub(crate) fn render_list(list: &Expr, function: &Function) -> Result<TokenStream> {
    refuse_placeholders(list, function)?;
    Ok(match ungrouped(list) {
        Expr::Path(_) | Expr::Field(_) | Expr::Index(_) => {
            quote_spanned!(list.span()=> #list.iter())
        }
        _ => list.to_token_stream(),
    })
}

/// Every token of `code` that is not a group, with whether it can stand for a variable: a field, a
/// part of a path and what `stringify!` is given cannot.
fn leaves(code: TokenStream) -> Vec<(TokenTree, bool)> {
    let tokens = Vec::from_iter(code);
    let spells = |tokens: &[TokenTree], words: &[&str]| {
        tokens.iter().map(TokenTree::to_string).eq(words.iter().copied())
    };
    let leaves_of = |(at, token): (usize, &TokenTree)| {
        let follows = |words: &[&str]| spells(&tokens[at.saturating_sub(words.len())..at], words);
        if let TokenTree::Group(group) = token {
            let is_code = !follows(&["stringify", "!"]);
            return leaves(group.stream())
                .into_iter()
                .map(|(it, can)| (it, can && is_code))
                .collect();
        }
        let is_field = follows(&["."]) && !follows(&[".", "."]);
        let starts_path = tokens.get(at + 1..at + 3).is_some_and(|next| spells(next, &[":", ":"]));
        vec![(token.clone(), !(is_field || starts_path || follows(&[":", ":"])))]
    };
    tokens.iter().enumerate().flat_map(leaves_of).collect()
}

fn text_of(token: &TokenTree) -> Option<String> {
    let TokenTree::Literal(literal) = token else { return None };
    if let Lit::Str(text) = Lit::new(literal.clone()) { Some(text.value()) } else { None }
}

fn refuse_placeholders(key: &Expr, function: &Function) -> Result<()> {
    for (token, _) in leaves(key.to_token_stream()) {
        let text = text_of(&token).unwrap_or_default();
        for (path, _) in text.split('<').skip(1).filter_map(|rest| rest.split_once('>')) {
            let first = path.split('.').next().unwrap_or_default().trim();
            if function.bindings().any(|(name, _)| name == first) {
                let fault = format!(
                    "`<{path}>` is plain text inside an expression; write the key as one string, or \
                     pass `{path}` to `format!`"
                );
                return Err(Error::new(token.span(), fault));
            }
        }
    }
    Ok(())
}

/// Whether `code` uses a variable, also by name in a format string.
pub(crate) fn uses(code: &TokenStream, variable: &Ident) -> bool {
    let (leaves, name) = (leaves(code.clone()), variable.unraw());
    let has_macro = leaves.iter().any(|(token, _)| token.to_string() == "!");
    leaves.iter().any(|(token, can_be_variable)| match (token, text_of(token)) {
        (TokenTree::Ident(word), _) => *can_be_variable && word.unraw() == name,
        (_, Some(format)) if has_macro => {
            let format = format.replace("{{", "");
            ['}', ':'].iter().any(|end| format.contains(&format!("{{{name}{end}")))
        }
        _ => false,
    })
}
