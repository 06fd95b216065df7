//! The options in an attribute's parentheses.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Result, Token};

use crate::duration;
use crate::literals::{boolean, literal, string};

/// An option's name, an example of it, and what becomes of its value. With no `=` in the example, it is a flag.
pub(crate) type Known = (&'static str, &'static str, Passed);

/// How an option's value is passed to the builder's method of the same name.
#[derive(Clone, Copy)]
pub(crate) enum Passed {
    /// The attribute reads it by itself.
    Never,
    AsGiven,
    AsDuration,
    AsVariant(Choice),
}

#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub(crate) of_enum: &'static str,
    pub(crate) variants: &'static [&'static str],
    /// What to say of any other.
    pub(crate) fix: &'static str,
}

const ON_LOST: Choice = Choice {
    of_enum: "OnLost",
    variants: &["Continue", "Cancel"],
    fix: "write `on_lost = \"continue\"` or `on_lost = \"cancel\"`",
};

const SHARED: [Known; 9] = [
    ("ttl", "ttl = \"10s\"", Passed::AsDuration),
    ("wait", "wait = \"3s\"", Passed::AsDuration),
    ("wait_forever", "wait_forever", Passed::AsGiven),
    ("max_hold", "max_hold = \"1m\"", Passed::AsDuration),
    ("on_lost", "on_lost = \"continue\"", Passed::AsVariant(ON_LOST)),
    ("cancellable", "cancellable", Passed::Never),
    ("detach", "detach", Passed::Never),
    ("client", "client = self.locks", Passed::Never),
    ("on_error", "on_error = |error| ...", Passed::Never),
];

struct Given {
    name: Ident,
    value: Option<Expr>,
    is_flag: bool,
    passed: Passed,
}

impl Parse for Given {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        if !input.peek(Ident::peek_any) {
            return Err(input.error("expected an option, as in `key = \"coupon_<id>\"`"));
        }
        let name = input.call(Ident::parse_any)?;
        let value = input.parse::<Option<Token![=]>>()?.map(|_| input.parse()).transpose()?;
        Ok(Self { name, value, is_flag: false, passed: Passed::Never })
    }
}

pub(crate) struct Options(Vec<Given>);

impl Options {
    pub(crate) fn read(tokens: TokenStream, own: &[Known]) -> Result<Self> {
        let mut options = Self(Vec::new());
        for given in Punctuated::<Given, Token![,]>::parse_terminated.parse2(tokens)? {
            let name = &given.name;
            let known = || own.iter().chain(&SHARED);
            let Some(&(_, example, passed)) = known().find(|(known, ..)| name == known) else {
                let names: Vec<_> = known().map(|(name, ..)| format!("`{name}`")).collect();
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
            options.0.push(Given { is_flag, passed, ..given });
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
        for Given { name, value, is_flag, passed } in &self.0 {
            let text = name.to_string();
            let argument = match (*passed, value) {
                (Passed::Never, _) => continue,
                _ if *is_flag && !self.flag(&text) => continue,
                _ if *is_flag => TokenStream::new(),
                (_, None) => TokenStream::new(),
                (Passed::AsGiven, Some(value)) => value.to_token_stream(),
                (Passed::AsDuration, Some(value)) => duration::expand(&text, value)?,
                (Passed::AsVariant(choice), Some(value)) => variant(root, choice, value)?,
            };
            calls.extend(quote_spanned!(name.span()=> .#name(#argument)));
        }
        Ok(calls)
    }
}

/// An enum's variant from its name in words. Any other expression is left to the compiler.
fn variant(root: &TokenStream, choice: Choice, value: &Expr) -> Result<TokenStream> {
    if literal(value).is_none() && !matches!(value, Expr::Continue(_)) {
        return Ok(value.to_token_stream());
    }
    let words = string(value).map(|text| text.value().replace([' ', '_'], "")).unwrap_or_default();
    let name = choice.variants.iter().find(|name| name.eq_ignore_ascii_case(&words));
    let name =
        Ident::new(name.ok_or_else(|| Error::new(value.span(), choice.fix))?, Span::call_site());
    let of_enum = Ident::new(choice.of_enum, Span::call_site());
    Ok(quote!(#root::#of_enum::#name))
}
