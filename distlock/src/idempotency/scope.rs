//! The default scope of an annotated function.

/// For a method: its type's own name, with no module and no type arguments, and the method's.
pub fn method_scope<T: ?Sized>(method: &str) -> String {
    let path = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    format!("{}::{method}", path.rsplit("::").next().unwrap_or_default())
}

/// For a function with no `self`: `Type::function` inside an `impl`, and else the function's name.
///
/// The attribute cannot see whether it is inside an `impl`, so it declares `Marker` in the
/// function's body, and the path of that type tells.
pub fn scope_around<Marker>(function: &str) -> String {
    match owner(std::any::type_name::<Marker>()) {
        Some(owner) => format!("{owner}::{function}"),
        None => function.to_owned(),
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
