//! `#[distributed_lock]`.

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::{Error, Expr, FnArg, Lit, Meta, Result, Type};

use crate::function::Function;
use crate::key::{self, Key};
use crate::options::{Known, Options, literal, string, ungrouped};
use crate::wrap::{self, Call};

const OPTIONS: [Known; 9] = [
    ("key", "key = \"coupon_<id>\""),
    ("keys", "keys = seats.iter().map(|seat| format!(\"seat_{seat}\"))"),
    ("renew", "renew = false"),
    ("max_hold", "max_hold = \"1m\""),
    ("hold_at_least", "hold_at_least = \"30s\""),
    ("read", "read"),
    ("permits", "permits = 5"),
    ("frees_key", "frees_key"),
    ("metric_label", "metric_label = \"coupon\""),
];
const BUILDER_OPTIONS: [&str; 10] = [
    "ttl",
    "wait",
    "wait_forever",
    "on_lost",
    "renew",
    "max_hold",
    "hold_at_least",
    "read",
    "permits",
    "metric_label",
];
const MAX_KEYS: usize = 64;
const MAX_KEY_BYTES: usize = 1024;

/// Types that, taken by value, mark a function as a request's handler.
const EXTRACTORS: [&str; 8] =
    ["Path", "State", "Query", "Json", "Form", "Extension", "Request", "HeaderMap"];

pub(crate) fn expand(options: TokenStream, mut function: Function) -> Result<TokenStream> {
    let mut options = Options::read(options, &OPTIONS)?;
    wrap::bind_self(&mut options, &function);
    options.exclusive("read", "permits")?;
    check_permits(&options)?;

    let root = wrap::root();
    options.exclusive("key", "keys")?;
    let lock = match options.value("keys") {
        Some(list) if string(list).is_none() && !matches!(ungrouped(list), Expr::Array(_)) => {
            let names = key::render_list(list, &function)?;
            quote!(.lock_all(#names))
        }
        list => {
            let keys = keys(list.map_or_else(|| options.key("coupon_<id>"), Ok)?, &function)?;
            let names = keys.iter().map(|key| key.render(&root));
            let texts: Option<Vec<_>> =
                keys.iter().map(|key| Some(&*key.template()?.text)).collect();
            let label = texts.map(|texts| texts.join(",")).into_iter();
            quote!(.lock_all([#(#names),*]) #(.metric_label(#label))*)
        }
    };
    let calls = options.calls(&root, &BUILDER_OPTIONS)?;
    let build = quote!(#lock #calls);

    let mut role = if takes_extractors(&function) { quote!(Handler) } else { quote!(Other) };
    let mut frees_key = options.flag("frees_key");
    if let Some(idempotent) = function.attribute("idempotent") {
        role = quote!(Idempotent);
        // None of the user's code runs between the two attributes, except an `on_error`.
        frees_key |= options.value("on_error").is_none();
        if let (true, Meta::List(list)) = (options.flag("detach"), &mut idempotent.meta) {
            add_detach(&mut list.tokens);
        }
    }
    let arguments = quote!(#root::__private::Role::#role, #frees_key,);
    wrap::wrap(&root, &options, function, Call { build, runner: "locked", arguments })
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

/// A body that outlives its caller must take the storing of its result along.
fn add_detach(options: &mut TokenStream) {
    let is_detach = |token| matches!(token, TokenTree::Ident(name) if name == "detach");
    if !options.clone().into_iter().any(is_detach) {
        *options = quote!(detach, #options);
    }
}
