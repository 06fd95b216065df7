//! `#[idempotent]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Result};

use crate::function::Function;
use crate::key::Key;
use crate::options::{Known, Options};
use crate::wrap::{self, Call};

const OPTIONS: [Known; 9] = [
    ("key", "key = \"charge_<order.id>\""),
    ("payload", "payload = order"),
    ("retain", "retain = \"24h\""),
    ("scope", "scope = \"charges\""),
    ("at_most_once", "at_most_once"),
    ("strict", "strict"),
    ("transactional", "transactional"),
    ("isolation", "isolation = \"serializable\""),
    ("max_result_size", "max_result_size = 1_000_000"),
];
const BUILDER_OPTIONS: [&str; 10] = [
    "ttl",
    "wait",
    "wait_forever",
    "on_lost",
    "retain",
    "at_most_once",
    "strict",
    "transactional",
    "isolation",
    "max_result_size",
];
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

    let key = Key::read(options.key("charge_<order.id>")?, &function, MAX_KEY_BYTES)?;
    let key = key.refuse_constant(&function)?;
    let any_text = [String::new(), String::new()];
    let literals = key.template().map_or(&any_text[..], |template| &template.literals);
    let key = key.render(&root);
    let start = match options.value("scope") {
        Some(scope) => {
            let scope = quote_spanned!(scope.span()=> &#scope);
            quote!(.idempotent(#scope, #key))
        }
        None => {
            let name = function.signature.ident.unraw().to_string();
            let receiver = match function.receiver() {
                Some(_) => quote!(Some(::core::any::type_name::<Self>())),
                None => quote!(None),
            };
            let identity = quote!(#root::__private::Function {
                marker: {
                    enum Marker {}
                    ::core::any::type_name::<Marker>()
                },
                receiver: ::core::option::Option::#receiver,
                literals: &[#(#literals),*],
            });
            quote!(.__idempotent_function(#identity, #name, &#key))
        }
    };
    let payload = options.value("payload").map(|payload| match payload {
        Expr::Tuple(values) => {
            let values = values.elems.iter();
            quote_spanned!(payload.span()=> .payload(&(#(&#values,)*)))
        }
        _ => quote_spanned!(payload.span()=> .payload(&#payload)),
    });
    let calls = options.calls(&root, &BUILDER_OPTIONS)?;
    let build = quote!(#start #payload #calls);
    wrap::wrap(
        &root,
        &options,
        function,
        Call { build, runner: "once", arguments: TokenStream::new() },
    )
}
