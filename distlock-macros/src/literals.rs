//! Finds the literal in an option's value.

use syn::{Expr, ExprLit, Lit, LitStr};

/// Looks through parentheses, and the invisible group that `macro_rules` puts around an expression.
pub(crate) fn ungrouped(value: &Expr) -> &Expr {
    match value {
        Expr::Group(group) => ungrouped(&group.expr),
        Expr::Paren(parentheses) => ungrouped(&parentheses.expr),
        _ => value,
    }
}

pub(crate) fn literal(value: &Expr) -> Option<&Lit> {
    if let Expr::Lit(ExprLit { lit, .. }) = ungrouped(value) { Some(lit) } else { None }
}

pub(crate) fn string(value: &Expr) -> Option<&LitStr> {
    if let Lit::Str(text) = literal(value)? { Some(text) } else { None }
}

pub(crate) fn boolean(value: &Expr) -> Option<bool> {
    if let Lit::Bool(flag) = literal(value)? { Some(flag.value) } else { None }
}
