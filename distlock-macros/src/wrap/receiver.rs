//! `self` in an attribute's options, where `async_trait` has given it another name.

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use syn::visit_mut::VisitMut;

use crate::function::Function;
use crate::options::Options;

/// Makes `self` in the options mean what it means in the body.
pub(crate) fn bind_self(options: &mut Options, function: &Function) {
    if let Some(mut rename) = function.receiver().map(Rename) {
        options.values_mut().for_each(|value| rename.visit_expr_mut(value));
    }
}

struct Rename(Ident);

impl Rename {
    fn at(&self, span: Span) -> Ident {
        Ident::new(&self.0.to_string(), self.0.span().located_at(span))
    }

    fn in_tokens(&self, code: TokenStream) -> TokenStream {
        let mut tokens = Vec::from_iter(code);
        for at in 0..tokens.len() {
            let starts_path = tokens.get(at + 1).is_some_and(|next| next.to_string() == ":");
            match &mut tokens[at] {
                TokenTree::Ident(word) if word == "self" && !starts_path => {
                    *word = self.at(word.span());
                }
                TokenTree::Group(group) => {
                    let span = group.span();
                    *group = Group::new(group.delimiter(), self.in_tokens(group.stream()));
                    group.set_span(span);
                }
                _ => {}
            }
        }
        TokenStream::from_iter(tokens)
    }
}

impl VisitMut for Rename {
    fn visit_expr_path_mut(&mut self, path: &mut syn::ExprPath) {
        if let Some(word) = path.path.get_ident().filter(|name| *name == "self") {
            path.path = self.at(word.span()).into();
        }
    }

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        call.tokens = self.in_tokens(call.tokens.clone());
    }
}
