//! The function's return type, and how an error becomes a value of it.

use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Error, Result, Type, TypeParamBound};

use crate::function::Function;
use crate::names::{hidden, root};
use crate::options::Options;

pub(super) struct Returns {
    as_written: Type,
    /// As it can be written inside the body.
    pub(super) ty: Type,
}

impl Returns {
    pub(super) fn of(function: &Function) -> Self {
        let mut ty = function.output();
        InferImplTraits.visit_type_mut(&mut ty);
        Self { as_written: function.output(), ty }
    }

    /// The arms of `impl IntoResponse` must have one type.
    pub(super) fn as_response(&self, value: TokenStream) -> TokenStream {
        if !(is_into_response(&self.as_written) && cfg!(feature = "axum")) {
            return value;
        }
        let root = root();
        quote!(#root::__private::IntoResponse::into_response(#value))
    }

    /// What to return for `error`, under an attribute with these options.
    pub(super) fn for_error(&self, options: &Options, error: &Ident) -> Result<TokenStream> {
        let (root, ty) = (root(), &self.ty);
        Ok(self.as_response(match options.value("on_error") {
            Some(handler) => {
                quote_spanned!(handler.span()=> #root::__private::on_error(#error, #handler))
            }
            None if !is_into_response(&self.as_written) => {
                quote_spanned!(self.as_written.span()=> <#ty as #root::__private::TakesError>::take(#error))
            }
            None if cfg!(feature = "axum") => quote!(#error),
            None => {
                let fault = "to return `impl IntoResponse`, turn on the `axum` feature of distlock, \
                             or add `on_error = |error| ...`";
                return Err(Error::new_spanned(&self.as_written, fault));
            }
        }))
    }

    /// Tells an enclosing idempotent attempt whether its work gets a lock's error as an `Err`.
    pub(super) fn reported(&self, for_error: TokenStream) -> TokenStream {
        let (root, ty, value) = (root(), &self.ty, hidden("__value"));
        match ty {
            // An `impl Trait`, in which the caller can see no `Err`.
            Type::Infer(_) => quote!({
                #root::__private::note_refusal_is_rendered();
                #for_error
            }),
            _ => quote!({
                use #root::__private::NoResult as _;
                let #value: #ty = #for_error;
                #root::__private::Rendered(&#value).report();
                #value
            }),
        }
    }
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
