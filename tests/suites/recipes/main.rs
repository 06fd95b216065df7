//! The recipes of the manual. Each module includes one as it is on the page, and adds the functions that the
//! page leaves to its reader.

/// The code under this heading, which `build.rs` has cut out.
macro_rules! recipe {
    ($heading:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $heading));
    };
}

mod background;
mod payments;
mod web;

#[test]
fn every_recipe_is_included() {
    let tests =
        [include_str!("background.rs"), include_str!("payments.rs"), include_str!("web.rs")];
    let page = include_str!("../../../docs/recipes.md");
    for heading in page.lines().filter_map(|line| line.strip_prefix("## ")) {
        assert!(tests.concat().contains(&format!("recipe!({heading:?})")), "{heading}");
    }
}
