//! `#[distributed_lock]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, Expr, FnArg, Lit, Result, Type};

use crate::function::Function;
use crate::idempotent;
use crate::key::{self, Key};
use crate::literals::{literal, string, ungrouped};
use crate::names::root;
use crate::options::{Known, Options, Passed};
use crate::wrap::{self, Part};

const OPTIONS: [Known; 9] = [
    ("key", "key = \"coupon_<id>\"", Passed::Never),
    ("keys", "keys = seats.iter().map(|seat| format!(\"seat_{seat}\"))", Passed::Never),
    ("renew", "renew = false", Passed::AsGiven),
    ("hold_at_least", "hold_at_least = \"30s\"", Passed::AsDuration),
    ("settle", "settle = \"0s\"", Passed::AsDuration),
    ("read", "read", Passed::AsGiven),
    ("permits", "permits = 5", Passed::AsGiven),
    ("frees_key", "frees_key", Passed::Never),
    ("metric_label", "metric_label = \"coupon\"", Passed::AsGiven),
];
const MAX_KEYS: usize = 64;
const MAX_KEY_BYTES: usize = 1024;

/// Types that, taken by value, mark a function as a request's handler. The refusal of its lock frees an
/// idempotency key, so this guess must not grow.
const EXTRACTORS: [&str; 8] =
    ["Path", "State", "Query", "Json", "Form", "Extension", "Request", "HeaderMap"];

pub(crate) fn expand(options: TokenStream, mut function: Function) -> Result<TokenStream> {
    let lock = read(options, &function)?;
    let is_last_lock = function.attribute("distributed_lock").is_none();
    let Some(position) = function.attribute("idempotent").filter(|_| is_last_lock) else {
        return wrap::wrap(function, None, Some(lock));
    };
    let attribute = function.attributes.remove(position);
    let mut key = idempotent::read(attribute.meta.require_list()?.tokens.clone(), &function)?;
    // That attribute never expands, so its import would be called unused.
    let (path, plan) = (attribute.path(), &key.plan);
    key.plan = quote!({ #[allow(unused_imports)] use #path as _; #plan });
    wrap::wrap(function, Some(key), Some(lock))
}

fn read(options: TokenStream, function: &Function) -> Result<Part> {
    let options = Options::read(wrap::bind_self(options, function), &OPTIONS)?;
    options.exclusive("read", "permits")?;
    check_permits(&options)?;

    let root = root();
    options.exclusive("key", "keys")?;
    let lock = match options.value("keys") {
        Some(list) if string(list).is_none() && !matches!(ungrouped(list), Expr::Array(_)) => {
            let names = key::render_list(list, function)?;
            quote!(.lock_all(#names))
        }
        list => {
            let keys = keys(list.map_or_else(|| options.key("coupon_<id>"), Ok)?, function)?;
            let names = keys.iter().map(|key| key.render(&root));
            let texts: Option<Vec<_>> =
                keys.iter().map(|key| Some(&*key.template()?.text)).collect();
            let label = texts.map(|texts| texts.join(",")).into_iter();
            quote!(.lock_all([#(#names),*]) #(.metric_label(#label))*)
        }
    };
    let calls = options.calls(&root)?;
    let lock = wrap::on_client(&options, quote!(#lock #calls));
    // A lock that does not share its function's wrapper with the key is the first thing in the work.
    let frees_key = options.flag("frees_key") || function.attribute("idempotent").is_some();
    let guards_handler = takes_extractors(function);
    let role =
        quote!(#root::__private::Role { frees_key: #frees_key, guards_handler: #guards_handler });
    Ok(Part { options, plan: quote!(#root::__private::locked::Plan(#lock, #role)) })
}

fn keys<'a>(key: &'a Expr, function: &Function) -> Result<Vec<Key<'a>>> {
    let read = |key| Key::read(key, function, MAX_KEY_BYTES);
    match ungrouped(key) {
        Expr::Array(keys) if (1..=MAX_KEYS).contains(&keys.elems.len()) => {
            keys.elems.iter().map(read).collect()
        }
        Expr::Array(_) => Err(Error::new_spanned(key, format!("give 1 to {MAX_KEYS} keys"))),
        _ => Ok(vec![read(key)?]),
    }
}

fn check_permits(options: &Options) -> Result<()> {
    match options.value("permits").and_then(literal) {
        Some(Lit::Int(permits))
            if permits.base10_parse::<u32>().is_ok_and(|permits| permits > 0) =>
        {
            Ok(())
        }
        Some(other) => {
            Err(Error::new_spanned(other, "`permits` must be a whole number, at least 1"))
        }
        None => Ok(()),
    }
}

fn takes_extractors(function: &Function) -> bool {
    function.signature.inputs.iter().any(|input| {
        let FnArg::Typed(typed) = input else { return false };
        let Type::Path(ty) = &*typed.ty else { return false };
        ty.path.segments.last().is_some_and(|last| EXTRACTORS.iter().any(|name| last.ident == name))
    })
}
