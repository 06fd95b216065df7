//! Has the parameters dropped as an ordinary `async fn` drops them: after the body, last to first.
//!
//! The body is an `async move` block, which owns only what it names, and drops that in the order
//! of naming. So it starts by naming the parameters, backwards. A detached body outlives its caller
//! and must own the unused ones too. A plainly named one must be able to follow it. Any other
//! travels in a *carrier*, which is empty if the parameter is not `Send`. Of stacked attributes the
//! outermost declares the carriers, and all name them.
//!
//! A method has no carriers. Its `self` and its types may borrow through the generics of its
//! `impl`, which an attribute cannot see and no trait can ask about.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::visit::Visit;
use syn::{Attribute, FnArg, Ident, Pat, PatIdent, PatType, Type};

use super::borrows::{may_borrow, outer_names};
use super::mentions::{mentions, uses_whole};
use crate::function::Function;
use crate::options::Options;

const OURS: [&str; 2] = ["distributed_lock", "idempotent"];
/// The attributes that do not look for a parameter by its name.
#[rustfmt::skip]
const BLIND_TO_NAMES: [&str; 13] = [
    "allow", "cfg", "cold", "debug_handler", "deny", "deprecated", "doc", "expect", "forbid",
    "inline", "must_use", "skip", "warn",
];

/// Statements for three places in the expansion.
#[derive(Default)]
pub(super) struct Statements {
    /// Before anything else: they bind what the signature no longer does.
    pub(super) first: TokenStream,
    /// After the key and the options, which may read what these move.
    pub(super) before_call: TokenStream,
    pub(super) in_body: TokenStream,
}

pub(super) fn keep(root: &TokenStream, options: &Options, function: &mut Function) -> Statements {
    let (outer, foreign): (Vec<_>, Vec<_>) =
        function.attributes.iter().partition(|attribute| is_among(attribute, &OURS));
    let outer_options = outer.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    let outer_options = Vec::from_iter(outer_options.flat_map(|list| list.tokens.clone()));
    let own_options = options.values();

    let mut keeper = Keeper {
        root,
        function,
        body: function.body(),
        options: quote!(#(#own_options)* #(#outer_options)*),
        detaches: options.flag("detach"),
        outlives_caller: options.flag("detach")
            || outer_options.iter().any(|token| token.to_string() == "detach"),
        is_outermost: outer.is_empty(),
        may_hide_names: foreign.iter().all(|attribute| is_among(attribute, &BLIND_TO_NAMES)),
        statements: Statements::default(),
    };
    let mut inputs = function.signature.inputs.clone();
    for (position, input) in inputs.iter_mut().enumerate().rev() {
        if let FnArg::Typed(parameter) = input
            && !is_reference(&parameter.ty)
        {
            keeper.parameter(position, parameter);
        }
    }
    let statements = keeper.statements;
    function.signature.inputs = inputs;
    statements
}

struct Keeper<'a> {
    root: &'a TokenStream,
    function: &'a Function,
    body: TokenStream,
    /// The options of this attribute and of those around it, which may move what they mention.
    options: TokenStream,
    detaches: bool,
    /// This attribute or one around it detaches.
    outlives_caller: bool,
    is_outermost: bool,
    may_hide_names: bool,
    statements: Statements,
}

impl Keeper<'_> {
    fn parameter(&mut self, position: usize, parameter: &mut PatType) {
        let conditions =
            parameter.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        let conditions = quote!(#(#conditions)*);
        let pattern = Pattern::read(parameter);
        for binding in pattern.bindings.iter().rev() {
            self.binding(&binding.ident, parameter, &conditions);
        }
        if pattern.leaves_a_rest
            && pattern.is_understood
            && (self.may_hide_names || pattern.bindings.is_empty())
            && self.may_carry(&parameter.ty)
        {
            self.rest(position, parameter, &pattern.bindings, &conditions);
        }
    }

    fn binding(&mut self, binding: &Ident, parameter: &PatType, conditions: &TokenStream) {
        let (name, carrier) = (binding.unraw().to_string(), self.carrier_of(binding));
        let is_plain = parameter.attrs.is_empty() && !is_generated(binding);
        let is_free = !mentions(&self.options, &name);
        let is_unused = is_free && !mentions(&self.body, &name);
        let is_captured = match (self.outlives_caller, is_plain) {
            // One that cannot follow is an error then, rather than a guard that is left behind.
            (true, true) => self.detaches || is_free,
            (true, false) => false,
            (false, _) => is_free && uses_whole(&self.body, &name),
        };
        if self.is_named_within(&carrier)
            || (self.outlives_caller && !is_plain && is_unused && self.may_carry(&parameter.ty))
        {
            let root = self.root;
            let whole = quote!(#root::__private::Unused::whole(#binding));
            let declaration = self.carrier(&carrier, &whole, &parameter.ty, conditions);
            self.statements.before_call.extend(declaration);
        } else if is_captured {
            self.capture(binding, conditions);
        }
    }

    fn may_carry(&self, ty: &Type) -> bool {
        let signature = &self.function.signature;
        // `async-trait` has taken the `async` away.
        let is_method = signature.receiver().is_some()
            || signature.asyncness.is_none()
            || mentions(&signature.to_token_stream(), "Self");
        !is_method && !may_borrow(ty, &signature.generics)
    }

    /// What a pattern does not bind has no name, so the pattern moves out of the signature.
    fn rest(
        &mut self,
        position: usize,
        parameter: &mut PatType,
        bindings: &[PatIdent],
        conditions: &TokenStream,
    ) {
        let carrier = self.shared_name(&format!("__rest{position}"));
        if !self.outlives_caller && !self.is_named_within(&carrier) {
            return;
        }
        let [whole, rest, parts] = ["parameter", "unbound", "parts"]
            .map(|name| format_ident!("__{name}{position}", span = Span::mixed_site()));
        let declaration =
            self.carrier(&carrier, &rest.to_token_stream(), &parameter.ty, conditions);
        if !self.is_outermost {
            return;
        }
        // The parentheses keep `#[instrument]` from recording it.
        let pattern = std::mem::replace(&mut *parameter.pat, syn::parse_quote!((#whole)));
        let names = Vec::from_iter(bindings.iter().map(|binding| &binding.ident));
        let mutability = bindings.iter().map(|binding| binding.mutability);
        let root = self.root;
        self.statements.first.extend(quote! {
            #conditions
            #[allow(unused_mut, clippy::used_underscore_binding)]
            let (#rest, (#(#mutability #names,)*)) =
                #root::__private::Unused::rest(#whole, |#whole, #parts| async move {
                    let #whole = #whole;
                    let #pattern = #whole;
                    #parts.hand_over((#(#names,)*)).await;
                });
        });
        self.statements.before_call.extend(declaration);
    }

    /// Names a carrier in the body, and returns its declaration if that falls to this attribute.
    fn carrier(
        &mut self,
        carrier: &Ident,
        unused: &TokenStream,
        ty: &Type,
        conditions: &TokenStream,
    ) -> TokenStream {
        self.capture(carrier, conditions);
        let (root, stays) = (self.root, Ident::new("__stays", Span::mixed_site()));
        let names = outer_names(ty, &self.function.signature.generics);
        let declaration = quote! {
            #conditions
            #[allow(clippy::used_underscore_binding)]
            let mut #stays = #unused.unless_generic::<(#(::core::marker::PhantomData<#names>,)*)>();
            #conditions
            let #carrier = {
                use #root::__private::Stays as _;
                #stays.carrier()
            };
        };
        if self.is_outermost { declaration } else { TokenStream::new() }
    }

    fn capture(&mut self, name: &Ident, conditions: &TokenStream) {
        let allowance = name.to_string().starts_with('_');
        let allowance = allowance.then(|| quote!(#[allow(clippy::used_underscore_binding)]));
        self.statements.in_body.extend(quote!(#conditions #allowance let _ = &#name;));
    }

    /// Whether an attribute inside this one expects the carrier.
    fn is_named_within(&self, carrier: &Ident) -> bool {
        mentions(&self.body, &carrier.to_string())
    }

    fn carrier_of(&self, binding: &Ident) -> Ident {
        // Leading underscores are counted, since two in a row would be `non_snake_case`.
        let name = binding.unraw().to_string();
        let stem = name.trim_start_matches('_');
        self.shared_name(&format!("__carrier{}_{stem}", name.len() - stem.len()))
    }

    /// A name that means the same to each attribute of the function.
    fn shared_name(&self, name: &str) -> Ident {
        Ident::new(name, self.function.signature.fn_token.span)
    }
}

struct Pattern {
    bindings: Vec<PatIdent>,
    /// Even `Permit(id)` does, if `Permit` has a destructor and `id` is copied out of it.
    leaves_a_rest: bool,
    /// Whether `bindings` is just what it binds, and all by value.
    is_understood: bool,
}

impl Pattern {
    fn read(parameter: &PatType) -> Self {
        let is_name = matches!(*parameter.pat, Pat::Ident(_));
        let is_unit_struct = matches!((&*parameter.pat, &*parameter.ty), (Pat::Ident(pattern), Type::Path(ty))
            if is_capitalised(&pattern.ident) && ty.path.is_ident(&pattern.ident));
        let leaves_a_rest = !is_name || is_unit_struct;
        let mut pattern = Self { bindings: Vec::new(), leaves_a_rest, is_understood: true };
        if !is_unit_struct {
            pattern.visit_pat(&parameter.pat);
        }
        pattern
    }
}

impl Visit<'_> for Pattern {
    fn visit_pat(&mut self, pattern: &Pat) {
        match pattern {
            // It may be a unit struct or a variable.
            Pat::Ident(binding) if is_capitalised(&binding.ident) => self.is_understood = false,
            Pat::Ident(binding) => {
                self.is_understood &= binding.by_ref.is_none();
                self.bindings.push(binding.clone());
            }
            Pat::Or(_) | Pat::Macro(_) | Pat::Verbatim(_) => self.is_understood = false,
            _ => {}
        }
        syn::visit::visit_pat(self, pattern);
    }
}

fn is_capitalised(name: &Ident) -> bool {
    name.to_string().starts_with(char::is_uppercase)
}

/// As `async-trait` names a parameter that was `_`.
fn is_generated(name: &Ident) -> bool {
    name.to_string().starts_with("__")
}

fn is_reference(ty: &Type) -> bool {
    match ty {
        Type::Group(group) => is_reference(&group.elem),
        _ => matches!(ty, Type::Reference(_)),
    }
}

fn is_among(attribute: &Attribute, names: &[&str]) -> bool {
    attribute.path().segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}
