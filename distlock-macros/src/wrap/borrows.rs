//! Whether a parameter's type may borrow. No trait can ask that, so the signature is read.

use syn::visit::{self, Visit};
use syn::{Generics, Ident, Lifetime, Type, TypeParamBound, TypePath, WherePredicate};

/// False also where the signature does not show it, as for a type parameter of the enclosing
/// `impl` that is named like any other type.
pub(super) fn may_borrow(ty: &Type, generics: &Generics) -> bool {
    let mut search = Search { generics, in_callback: false, found: false };
    search.visit_type(ty);
    search.found
}

/// The types in `ty` that may be parameters of an enclosing `impl`.
pub(super) fn outer_names(ty: &Type, generics: &Generics) -> Vec<TypePath> {
    struct Names(Vec<TypePath>);
    impl Visit<'_> for Names {
        fn visit_type_path(&mut self, ty: &TypePath) {
            if ty.path.segments.iter().all(|segment| segment.arguments.is_none()) {
                self.0.push(ty.clone());
            }
            visit::visit_type_path(self, ty);
        }
    }
    let mut names = Names(Vec::new());
    names.visit_type(ty);
    let is_own = |name: &Ident| generics.type_params().any(|declared| declared.ident == *name);
    names.0.retain(|ty| !ty.path.segments.iter().any(|segment| is_own(&segment.ident)));
    names.0
}

struct Search<'a> {
    generics: &'a Generics,
    /// The reference in `dyn Fn(&str)` is not held.
    in_callback: bool,
    found: bool,
}

impl Search<'_> {
    /// Whether this type is generic, as far as can be seen, and not bounded by `'static`.
    fn is_open(&self, name: &Ident) -> bool {
        let declared = self.generics.type_params().find(|declared| declared.ident == *name);
        let mut bounds = Vec::from_iter(declared.iter().flat_map(|declared| &declared.bounds));
        for predicate in self.generics.where_clause.iter().flat_map(|clause| &clause.predicates) {
            if let WherePredicate::Type(predicate) = predicate
                && matches!(&predicate.bounded_ty, Type::Path(ty) if ty.path.is_ident(name))
            {
                bounds.extend(&predicate.bounds);
            }
        }
        let has_trait = bounds.iter().any(|bound| matches!(bound, TypeParamBound::Trait(_)));
        // As `T`, `DB` and a constant are.
        let looks_generic = !name.to_string().contains(char::is_lowercase);
        (declared.is_some() || has_trait || looks_generic) && !bounds.into_iter().any(is_static)
    }
}

fn is_static(bound: &TypeParamBound) -> bool {
    matches!(bound, TypeParamBound::Lifetime(lifetime) if lifetime.ident == "static")
}

impl Visit<'_> for Search<'_> {
    fn visit_type(&mut self, ty: &Type) {
        self.found |= match ty {
            Type::ImplTrait(opaque) => {
                self.found |= !opaque.bounds.iter().any(is_static);
                return;
            }
            Type::Reference(reference) => reference.lifetime.is_none() && !self.in_callback,
            Type::Path(ty) => ty.path.segments.iter().any(|segment| self.is_open(&segment.ident)),
            Type::Macro(_) => true,
            _ => false,
        };
        visit::visit_type(self, ty);
    }

    fn visit_parenthesized_generic_arguments(&mut self, list: &syn::ParenthesizedGenericArguments) {
        let outside = std::mem::replace(&mut self.in_callback, true);
        visit::visit_parenthesized_generic_arguments(self, list);
        self.in_callback = outside;
    }

    fn visit_lifetime(&mut self, lifetime: &Lifetime) {
        self.found |= lifetime.ident != "static";
    }
}
