//! The expansion that both attributes share: set up, run the body through one call, and turn an
//! error into the return type.

mod borrows;
mod mentions;
mod parameters;
mod receiver;

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Error, Result, Type, TypeParamBound};

use self::parameters::Statements;
pub(crate) use self::receiver::bind_self;
use crate::function::Function;
use crate::options::Options;

/// The path to `distlock`, which the user's manifest may have renamed.
pub(crate) fn root() -> TokenStream {
    let name = match crate_name("distlock") {
        Ok(FoundCrate::Name(name)) => name,
        _ => "distlock".to_owned(),
    };
    let name = Ident::new(&name, Span::call_site());
    quote!(::#name)
}

pub(crate) struct Call {
    /// Method calls that turn a client into the `Lock` or `Idempotent` to run under.
    pub(crate) build: TokenStream,
    /// The function of `distlock::__private` that takes that, then `arguments`, then the body.
    pub(crate) runner: &'static str,
    pub(crate) arguments: TokenStream,
}

pub(crate) fn wrap(
    root: &TokenStream,
    options: &Options,
    mut function: Function,
    call: Call,
) -> Result<TokenStream> {
    let Call { build, runner, arguments } = call;
    let [client, plan, value, error] = ["client", "plan", "value", "error"]
        .map(|name| Ident::new(&format!("__{name}"), Span::mixed_site()));
    let found_client = match options.value("client") {
        Some(given) => {
            quote_spanned!(given.span()=> #root::__private::given_client(&#given))
        }
        None => quote!(#root::__private::default_client()),
    };

    let mut output = function.output();
    let span = output.span();
    let is_response = is_into_response(&output);
    InferImplTraits.visit_type_mut(&mut output);
    let detach = options.flag("detach");
    let runner = Ident::new(&format!("{runner}{}", if detach { "_detached" } else { "" }), span);
    let Statements { first, before_call, in_body } = parameters::keep(root, options, &mut function);
    let body = function.body();

    let mut finished = quote!(#value);
    let mut failed = match options.value("on_error") {
        Some(handler) => {
            let rendered =
                quote_spanned!(handler.span()=> #root::__private::on_error(#error, #handler));
            match output {
                // An `impl Trait`, in which the caller can see no `Err`.
                Type::Infer(_) => rendered,
                _ => quote!({
                    use #root::__private::NoResult as _;
                    let #value: #output = #rendered;
                    #root::__private::Rendered(&#value).report();
                    #value
                }),
            }
        }
        None if is_response && cfg!(feature = "axum") => quote!(#error),
        None if is_response => {
            let fix = "turn on the `axum` feature of distlock, or add `on_error = |error| ...`";
            return Err(Error::new_spanned(
                function.output(),
                format!("to return `impl IntoResponse`, {fix}"),
            ));
        }
        None => quote_spanned!(span=> <#output as #root::__private::TakesError>::take(#error)),
    };
    if is_response && cfg!(feature = "axum") {
        for arm in [&mut finished, &mut failed] {
            *arm = quote!(#root::__private::IntoResponse::into_response(#arm));
        }
    }

    Ok(function.with_body(quote! {
        #first
        let #plan = match #found_client {
            ::core::result::Result::Ok(#client) => ::core::result::Result::Ok(#client #build),
            ::core::result::Result::Err(#error) => ::core::result::Result::Err(#error),
        };
        #before_call
        match #root::__private::#runner(#plan, #arguments ::std::boxed::Box::pin(async move {
            // Gives the block the function's return type, so that `?` and coercions work in it.
            if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#output> {
                return #value;
            }
            #in_body
            #body
        }))
        .await
        {
            ::core::result::Result::Ok(#value) => #finished,
            ::core::result::Result::Err(#error) => #failed,
        }
    }))
}

fn is_into_response(output: &Type) -> bool {
    let names_it = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Trait(bound) if bound.path.segments.last().is_some_and(|last| last.ident == "IntoResponse"));
    match output {
        Type::ImplTrait(opaque) => opaque.bounds.iter().any(names_it),
        Type::Group(group) => is_into_response(&group.elem),
        _ => false,
    }
}

/// `impl Trait` is not allowed inside a body.
struct InferImplTraits;

impl VisitMut for InferImplTraits {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = syn::parse_quote_spanned!(ty.span()=> _),
            _ => syn::visit_mut::visit_type_mut(self, ty),
        }
    }
}
