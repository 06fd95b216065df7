//! `#[idempotent]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, Result};

use crate::function::Function;
use crate::key::Key;
use crate::literals::string;
use crate::names::root;
use crate::options::{Choice, Known, Options, Passed};
use crate::wrap::{self, Part};

const ISOLATION: Choice = Choice {
    of_enum: "Isolation",
    variants: &["ReadCommitted", "RepeatableRead", "Serializable"],
    fix: "the isolation is \"read committed\", \"repeatable read\" or \"serializable\"",
};
const OPTIONS: [Known; 11] = [
    ("key", "key = \"charge_<order.id>\"", Passed::Never),
    ("scope", "scope = \"charges\"", Passed::Never),
    ("payload", "payload = order", Passed::Never),
    ("label", "label = order.id", Passed::Never),
    ("retain", "retain = \"24h\"", Passed::AsDuration),
    ("repeatable", "repeatable", Passed::AsGiven),
    ("at_most_once", "at_most_once", Passed::AsGiven),
    ("strict", "strict", Passed::AsGiven),
    ("transactional", "transactional", Passed::AsGiven),
    ("isolation", "isolation = \"serializable\"", Passed::AsVariant(ISOLATION)),
    ("max_result_size", "max_result_size = 1_000_000", Passed::AsGiven),
];
const MAX_KEY_BYTES: usize = 255;

pub(crate) fn expand(options: TokenStream, mut function: Function) -> Result<TokenStream> {
    // The key stands outside every lock, so it goes to the back of the list. The last lock takes it from there.
    if function.attribute("distributed_lock").is_some() {
        let root = root();
        function.attributes.push(syn::parse_quote!(#[#root::idempotent(#options)]));
        return Ok(function.unchanged());
    }
    let key = read(options, &function)?;
    wrap::wrap(function, Some(key), None)
}

pub(crate) fn read(options: TokenStream, function: &Function) -> Result<Part> {
    let root = root();
    let options = Options::read(wrap::bind_self(options, function), &OPTIONS)?;

    let key = Key::read(options.key("charge_<order.id>")?, function, MAX_KEY_BYTES)?;
    let key = key.refuse_constant(function)?.render(&root);
    let scope = options.value("scope").ok_or_else(|| missing_scope(function))?;
    // A scope that is no literal may name a user, so it stays a digest.
    let label = options.value("label").or(string(scope).map(|_| scope));
    let label = label.map(|label| quote_spanned!(label.span()=> .label(&(#label))));
    let scope = quote_spanned!(scope.span()=> &#scope);
    let payload = options.value("payload").map(|payload| match payload {
        Expr::Tuple(values) => {
            let values = values.elems.iter();
            quote_spanned!(payload.span()=> .payload(&(#(&#values,)*)))
        }
        _ => quote_spanned!(payload.span()=> .payload(&#payload)),
    });
    let calls = options.calls(&root)?;
    let plan = wrap::on_client(&options, quote!(.idempotent(#scope, #key) #payload #label #calls));
    Ok(Part { options, plan })
}

fn missing_scope(function: &Function) -> Error {
    let name = function.signature.ident.unraw();
    let fix = format!(
        "add a scope that no other operation has. To find the records of distlock 0.1, write \
         `scope = \"{name}\"` for a free function, and in `impl Type<..>` `scope = \"Type::{name}\"`"
    );
    Error::new(Span::call_site(), fix)
}
