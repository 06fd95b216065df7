//! Turns a template and values into a name. This is a wire format: two processes take the same lock
//! only if they render the same text.

use std::fmt::Display;

use crate::error::{Error, Result};

/// A key's template, such as `coupon_<id>`, for code that must take the same lock as an attribute
/// or a layer.
///
/// A lone placeholder is replaced by its value as it is. With several, `%` and every character
/// that stands between two placeholders are percent-encoded in each value, so different values
/// never give the same name.
///
/// ```
/// # fn main() -> Result<(), distlock::Error> {
/// use distlock::KeyTemplate;
///
/// assert_eq!(KeyTemplate::new("coupon_<id>")?.render(&[&100])?, "coupon_100");
/// assert_eq!(KeyTemplate::new("seat_<row>_<n>")?.render(&[&"a_b", &7])?, "seat_a%5Fb_7");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyTemplate {
    /// The text before, between and after the placeholders: always one more than those.
    literals: Vec<String>,
    placeholders: Vec<String>,
}

impl KeyTemplate {
    /// Reads a template, in which each `<name>` is a placeholder.
    ///
    /// # Errors
    ///
    /// `Config` if it is empty, if its angle brackets do not pair up, or if two placeholders have
    /// nothing, or a `%`, between them.
    pub fn new(template: &str) -> Result<Self> {
        let refuse = |fault: &str| Error::config(format!("the key template {template:?} {fault}"));
        let mut pieces = template.split('<');
        let mut literals = Vec::from_iter(pieces.next().map(str::to_owned));
        let mut placeholders = Vec::new();
        for piece in pieces {
            let (name, literal) =
                piece.split_once('>').ok_or_else(|| refuse("has a < with no >"))?;
            placeholders.push(name.trim().to_owned());
            literals.push(literal.to_owned());
        }
        if template.is_empty() || placeholders.iter().any(String::is_empty) {
            Err(refuse("is empty or has an empty placeholder"))
        } else if literals.iter().any(|literal| literal.contains('>')) {
            Err(refuse("has a > with no <"))
        } else if separators(&literals).iter().any(|text| text.is_empty() || text.contains('%')) {
            Err(refuse("needs a separator other than %, such as _, between its placeholders"))
        } else {
            Ok(Self { literals, placeholders })
        }
    }

    /// The placeholders' names, in order.
    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.placeholders.iter().map(String::as_str)
    }

    /// The name for these values, one for each placeholder in order.
    ///
    /// # Errors
    ///
    /// `Config` for another number of values.
    pub fn render(&self, values: &[&dyn Display]) -> Result<String> {
        let (wanted, given) = (self.placeholders.len(), values.len());
        if wanted != given {
            return Err(Error::config(format!(
                "the key template takes {wanted} values, not {given}"
            )));
        }
        Ok(render(&self.literals, values))
    }
}

fn separators<S>(literals: &[S]) -> &[S] {
    literals.get(1..literals.len().saturating_sub(1)).unwrap_or_default()
}

/// Joins a template's literals with the values that go between them.
pub fn render(literals: &[impl AsRef<str>], values: &[&dyn Display]) -> String {
    let is_reserved = |char: char| {
        char == '%' || separators(literals).iter().any(|text| text.as_ref().contains(char))
    };
    let mut name = literals.first().map_or("", AsRef::as_ref).to_owned();
    for (value, literal) in values.iter().zip(literals.iter().skip(1)) {
        for char in value.to_string().chars() {
            if values.len() > 1 && is_reserved(char) {
                let mut buffer = [0; 4];
                let bytes = char.encode_utf8(&mut buffer).bytes();
                name.extend(bytes.map(percent_encoding::percent_encode_byte));
            } else {
                name.push(char);
            }
        }
        name.push_str(literal.as_ref());
    }
    name
}

/// What a template's placeholder stands for.
#[diagnostic::on_unimplemented(
    message = "`{Self}` doesn't implement `Display`, so it cannot fill a placeholder",
    note = "for one name from each item of a list, write `keys = list.iter().map(|item| ..)`",
    note = "to compute one name, write `key = format!(..)`"
)]
pub trait Placeholder: Display {}

#[diagnostic::do_not_recommend]
impl<T: Display> Placeholder for T {}

/// Gives a value that cannot be displayed the message above.
pub fn placeholder(value: &impl Placeholder) -> &dyn Display {
    value
}

/// What an expression for a key gives.
#[diagnostic::on_unimplemented(
    message = "a key is text, and this is `{Self}`",
    note = "write a template, as in `key = \"coupon_<id>\"`, or for a list `keys = ..`"
)]
pub trait Name: AsRef<str> {}

#[diagnostic::do_not_recommend]
impl<T: AsRef<str> + ?Sized> Name for T {}

/// Gives a value that is not text the message above.
pub fn name(value: &(impl Name + ?Sized)) -> String {
    value.as_ref().to_owned()
}
