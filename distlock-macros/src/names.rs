//! The names that an expansion uses.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;

/// The path to `distlock`, which the user's manifest may have renamed.
pub(crate) fn root() -> TokenStream {
    let name = match crate_name("distlock") {
        Ok(FoundCrate::Name(name)) => name,
        _ => "distlock".to_owned(),
    };
    let name = Ident::new(&name, Span::call_site());
    quote!(::#name)
}

/// A name that the user's code cannot see.
pub(crate) fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}
