//! `#[idempotent]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Result};

use crate::function::Function;
use crate::options::{Known, Options};
use crate::template::Template;
use crate::wrap::{self, Call};

const OPTIONS: [Known; 6] = [
    ("key", "key = \"charge_<order.id>\""),
    ("payload", "payload = order"),
    ("retain", "retain = \"24h\""),
    ("scope", "scope = \"charges\""),
    ("at_most_once", "at_most_once"),
    ("max_result_size", "max_result_size = 1_000_000"),
];
const BUILDER_OPTIONS: [&str; 7] =
    ["ttl", "wait", "wait_forever", "on_lost", "retain", "at_most_once", "max_result_size"];
const MAX_KEY_BYTES: usize = 255;

pub(crate) fn expand(options: TokenStream, mut function: Function) -> Result<TokenStream> {
    let root = wrap::root();
    // The attribute that expands last is outermost, so this one goes to the back of the list.
    if function.attribute("distributed_lock").is_some() {
        function.attributes.push(syn::parse_quote!(#[#root::idempotent(#options)]));
        return Ok(function.unchanged());
    }
    let mut options = Options::read(options, &OPTIONS)?;
    wrap::bind_self(&mut options, &function);

    let key =
        Template::read(options.key("charge_<order.id>")?, &function, MAX_KEY_BYTES)?.render(&root);
    // No module is part of the scope, so that a function keeps its records when it moves.
    let name = function.signature.ident.unraw().to_string();
    let scope = match options.value("scope") {
        Some(scope) => quote_spanned!(scope.span()=> &#scope),
        None if function.receiver().is_some() => {
            quote!(#root::__private::method_scope::<Self>(#name))
        }
        None => quote!(&{
            enum Marker {}
            #root::__private::scope_around::<Marker>(#name)
        }),
    };
    let payload = options.value("payload").map(|payload| match payload {
        Expr::Tuple(values) => {
            let values = values.elems.iter();
            quote_spanned!(payload.span()=> .payload(&(#(&#values,)*)))
        }
        _ => quote_spanned!(payload.span()=> .payload(&#payload)),
    });
    let calls = options.calls(&root, &BUILDER_OPTIONS)?;
    let build = quote!(.idempotent(#scope, #key) #payload #calls);
    wrap::wrap(
        &root,
        &options,
        function,
        Call { build, runner: "once", arguments: TokenStream::new() },
    )
}
