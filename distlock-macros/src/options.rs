//! The options in an attribute's parentheses.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token};

use crate::duration;

/// An option that an attribute knows, and how it is written. With no `=` there, it is a flag.
pub(crate) type Known = (&'static str, &'static str);

const SHARED: [Known; 9] = [
    ("ttl", "ttl = \"10s\""),
    ("wait", "wait = \"3s\""),
    ("wait_forever", "wait_forever"),
    ("max_hold", "max_hold = \"1m\""),
    ("on_lost", "on_lost = \"continue\""),
    ("cancellable", "cancellable"),
    ("detach", "detach"),
    ("client", "client = self.locks"),
    ("on_error", "on_error = |error| ..."),
];

/// Every other option is a builder's method of the same name.
const NO_METHOD: [&str; 10] = [
    "key",
    "keys",
    "scope",
    "payload",
    "label",
    "frees_key",
    "cancellable",
    "detach",
    "client",
    "on_error",
];

/// An enum's variants, and what to say of any other.
type Choice = (&'static [&'static str], &'static str);
const ON_LOST: Choice =
    (&["Continue", "Cancel"], "write `on_lost = \"continue\"` or `on_lost = \"cancel\"`");
const ISOLATION: Choice = (
    &["ReadCommitted", "RepeatableRead", "Serializable"],
    "the isolation is \"read committed\", \"repeatable read\" or \"serializable\"",
);

struct Given {
    name: Ident,
    value: Option<Expr>,
    is_flag: bool,
}

impl Parse for Given {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        if !input.peek(Ident::peek_any) {
            return Err(input.error("expected an option, as in `key = \"coupon_<id>\"`"));
        }
        let name = input.call(Ident::parse_any)?;
        let value = input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?;
        Ok(Self { name, value, is_flag: false })
    }
}

pub(crate) struct Options(Vec<Given>);

impl Options {
    pub(crate) fn read(tokens: TokenStream, own: &[Known]) -> Result<Self> {
        let mut options = Self(Vec::new());
        for given in Punctuated::<Given, Token![,]>::parse_terminated.parse2(tokens)? {
            let name = &given.name;
            let known = || own.iter().chain(&SHARED);
            let Some((_, example)) = known().find(|(known, _)| name == known) else {
                let names: Vec<_> = known().map(|(name, _)| format!("`{name}`")).collect();
                let message = format!("unknown option `{name}`; use one of {}", names.join(", "));
                return Err(Error::new(name.span(), message));
            };
            if options.find(&name.to_string()).is_some() {
                return Err(Error::new(
                    name.span(),
                    format!("`{name}` is given twice; remove one"),
                ));
            }
            let is_flag = !example.contains('=');
            let fits = match &given.value {
                Some(value) => !is_flag || boolean(value).is_some(),
                None => is_flag,
            };
            if !fits {
                return Err(Error::new(name.span(), format!("write this option as `{example}`")));
            }
            options.0.push(Given { is_flag, ..given });
        }
        options.exclusive("wait", "wait_forever")?;
        Ok(options)
    }

    fn find(&self, name: &str) -> Option<&Given> {
        self.0.iter().find(|given| given.name == name)
    }

    pub(crate) fn value(&self, name: &str) -> Option<&Expr> {
        self.find(name)?.value.as_ref()
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.find(name).is_some_and(|given| given.value.as_ref().and_then(boolean) != Some(false))
    }

    pub(crate) fn key(&self, example: &str) -> Result<&Expr> {
        let missing =
            || Error::new(Span::call_site(), format!("add a key, as in `key = \"{example}\"`"));
        self.value("key").ok_or_else(missing)
    }

    pub(crate) fn exclusive(&self, one: &str, other: &str) -> Result<()> {
        match self.find(other) {
            Some(given) if self.flag(one) && self.flag(other) => {
                Err(Error::new(given.name.span(), format!("give `{one}` or `{other}`, not both")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn calls(&self, root: &TokenStream) -> Result<TokenStream> {
        let mut calls = TokenStream::new();
        for Given { name, value, is_flag } in &self.0 {
            let text = name.to_string();
            if NO_METHOD.contains(&&*text) || (*is_flag && !self.flag(&text)) {
                continue;
            }
            let argument = match (text.as_str(), value) {
                _ if *is_flag => TokenStream::new(),
                (_, None) => TokenStream::new(),
                ("isolation", Some(value)) => variant(quote!(#root::Isolation), ISOLATION, value)?,
                (
                    "ttl" | "wait" | "max_hold" | "hold_at_least" | "settle" | "retain",
                    Some(value),
                ) => duration::expand(&text, value)?,
                ("on_lost", Some(value)) => variant(quote!(#root::OnLost), ON_LOST, value)?,
                (_, Some(value)) => value.to_token_stream(),
            };
            calls.extend(quote_spanned!(name.span()=> .#name(#argument)));
        }
        Ok(calls)
    }
}

/// Looks through parentheses, and the invisible group that `macro_rules` puts around an expression.
pub(crate) fn ungrouped(value: &Expr) -> &Expr {
    match value {
        Expr::Group(group) => ungrouped(&group.expr),
        Expr::Paren(parentheses) => ungrouped(&parentheses.expr),
        _ => value,
    }
}

pub(crate) fn literal(value: &Expr) -> Option<&Lit> {
    if let Expr::Lit(ExprLit { lit, .. }) = ungrouped(value) { Some(lit) } else { None }
}

pub(crate) fn string(value: &Expr) -> Option<&LitStr> {
    if let Lit::Str(text) = literal(value)? { Some(text) } else { None }
}

fn boolean(value: &Expr) -> Option<bool> {
    if let Lit::Bool(flag) = literal(value)? { Some(flag.value) } else { None }
}

/// An enum's variant from its name in words. Any other expression is left to the compiler.
fn variant(path: TokenStream, (names, fix): Choice, value: &Expr) -> Result<TokenStream> {
    if literal(value).is_none() && !matches!(value, Expr::Continue(_)) {
        return Ok(value.to_token_stream());
    }
    let words = string(value).map(|text| text.value().replace([' ', '_'], "")).unwrap_or_default();
    let name = names.iter().find(|name| name.eq_ignore_ascii_case(&words));
    let name = Ident::new(name.ok_or_else(|| Error::new(value.span(), fix))?, Span::call_site());
    Ok(quote!(#path::#name))
}
