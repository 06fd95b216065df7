//! The expansion that both attributes share: set up, run the body through one call, and turn an
//! error into the return type.

mod borrows;
mod parameters;
mod receiver;
mod returns;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, Result};

pub(crate) use self::receiver::bind_self;
use self::returns::Returns;
use crate::function::Function;
use crate::names::{hidden, root};
use crate::options::Options;

/// One attribute's share of the wrapper.
pub(crate) struct Part {
    pub(crate) options: Options,
    /// An expression for the key or the lock to run under.
    pub(crate) plan: TokenStream,
}

/// An expression that makes these method `calls` on the attribute's client, if there is one.
pub(crate) fn on_client(options: &Options, calls: TokenStream) -> TokenStream {
    let (root, client, error) = (root(), hidden("__client"), hidden("__error"));
    let found = match options.value("client") {
        Some(given) => quote_spanned!(given.span()=> #root::__private::given_client(&#given)),
        None => quote!(#root::__private::default_client()),
    };
    quote! {
        match #found {
            ::core::result::Result::Ok(#client) => ::core::result::Result::Ok(#client #calls),
            ::core::result::Result::Err(#error) => ::core::result::Result::Err(#error),
        }
    }
}

/// There is a `key`, a `lock` or both.
pub(crate) fn wrap(
    mut function: Function,
    key: Option<Part>,
    lock: Option<Part>,
) -> Result<TokenStream> {
    let (root, plan, value, error) =
        (root(), hidden("__plan"), hidden("__value"), hidden("__error"));
    let all_options = Vec::from_iter(key.iter().chain(&lock).map(|part| &part.options));
    let runner = runner(&function, &all_options)?;
    let on_error = all_options.iter().flat_map(|options| options.value("on_error"));
    let parameters = parameters::take_along(&mut function, &quote!(#(#on_error)*));
    let returns = Returns::of(&function);
    let (output, body) = (&returns.ty, function.body());
    let finished = returns.as_response(value.to_token_stream());

    let lock_plan = lock.as_ref().map(|lock| &lock.plan);
    let of_lock = lock.as_ref().map(|lock| returns.for_error(&lock.options, &error)).transpose()?;
    let (module, planned, failed) = match &key {
        None => (quote!(locked), quote!(#lock_plan), returns.reported(quote!(#of_lock))),
        Some(Part { options, plan: key_plan }) => {
            let once = quote!(#root::__private::once);
            let of_key = returns.for_error(options, &error)?;
            let (lock_plan, arms) = match of_lock {
                Some(of_lock) => (
                    quote!(Some(#lock_plan)),
                    quote!(#once::Failure::OfLock(#error) => #of_lock, #once::Failure::OfKey(#error)),
                ),
                None => (
                    quote!(None),
                    quote!(#once::Failure::OfLock(#error) | #once::Failure::OfKey(#error)),
                ),
            };
            let planned = quote!(#once::Plan(#key_plan, ::core::option::Option::#lock_plan));
            (quote!(once), planned, quote!(match #error { #arms => #of_key }))
        }
    };

    let block = quote!(::std::boxed::Box::pin(async move {
        // Gives the block the function's return type, so that `?` and coercions work in it.
        if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#output> {
            return #value;
        }
        #parameters
        #body
    }));
    Ok(function.with_body(quote! {
        let #plan = #planned;
        match #root::__private::#module::#runner(#plan, #block).await {
            ::core::result::Result::Ok(#value) => #finished,
            ::core::result::Result::Err(#error) => #failed,
        }
    }))
}

/// The function of `distlock` that runs the body. A choice on either attribute is for both.
fn runner(function: &Function, all_options: &[&Options]) -> Result<Ident> {
    let is_given = |flag| all_options.iter().any(|options| options.flag(flag));
    let name = match (is_given("cancellable"), is_given("detach")) {
        (true, true) => {
            return Err(Error::new(Span::call_site(), "give `cancellable` or `detach`, not both"));
        }
        (false, true) => "detach",
        (false, false) if !borrows::borrows(&function.signature) => "finish_unless_cancellable",
        _ => "cancellable",
    };
    Ok(Ident::new(name, Span::call_site()))
}
