//! The default scope of an annotated function.

use super::namesakes::Function;

/// `Type::name` for a method or inside an `impl`, and else the function's name. The type has no
/// module and no type arguments, so that a function keeps its records when it moves.
///
/// The attribute cannot see whether it is inside an `impl`, but the marker's path tells.
pub(crate) fn default_scope(function: &Function, name: &str) -> String {
    let of_method = |path: &'static str| path.split('<').next()?.rsplit("::").next();
    match function.receiver.map_or_else(|| owner(function.marker), of_method) {
        Some(owner) => format!("{owner}::{name}"),
        None => name.to_owned(),
    }
}

/// Scopes are stored, and the spelling of these paths is the compiler's, so tests pin each shape.
fn owner(marker: &str) -> Option<&str> {
    let function = marker.rsplit_once("::")?.0.trim_end_matches("::{{closure}}");
    let parent = function.rsplit_once("::")?.0;
    // `a::Type<T>`, `<a::Type as b::Trait>`, `c::<impl a::Type>` or `c::<impl b::Trait for a::Type>`.
    let ty = parent.rsplit("<impl ").next()?.rsplit(" for ").next()?.trim_start_matches('<');
    let name = ty.split(['<', '>', ' ']).next()?.rsplit("::").next()?;
    // Only the capital tells a type from a module.
    name.starts_with(char::is_uppercase).then_some(name)
}
