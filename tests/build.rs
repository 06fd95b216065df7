//! Cuts each recipe's code out of the manual, so that `suites/recipes` runs the very text that users copy.

use std::error::Error;
use std::path::PathBuf;

const PAGE: &str = "../docs/recipes.md";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PAGE}");
    let folder = PathBuf::from(std::env::var("OUT_DIR")?);
    for recipe in std::fs::read_to_string(PAGE)?.split("\n## ").skip(1) {
        let (heading, text) = recipe.split_once('\n').ok_or("a heading ends the page")?;
        let code = text.split("```").nth(1).and_then(|block| block.strip_prefix("rust"));
        std::fs::write(folder.join(heading), code.ok_or("a recipe has no Rust block")?)?;
    }
    Ok(())
}
