//! Compiles and runs the Rust blocks of the README and the manual. `suites/recipes` has those of its page.

macro_rules! pages {
    ($($module:ident: $path:literal,)+) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $module {}
        )+

        #[test]
        fn every_page_with_a_rust_block_is_listed() {
            for page in std::fs::read_dir("../docs").unwrap().map(Result::unwrap) {
                let path = format!("docs/{}", page.file_name().display());
                let has_rust = std::fs::read_to_string(page.path()).unwrap().contains("```rust");
                assert!(!has_rust || ["docs/recipes.md", $($path),+].contains(&path.as_str()), "{path}");
            }
        }
    };
}

pages! {
    readme: "README.md",
    deployment: "docs/deployment.md",
    idempotency: "docs/idempotency.md",
    locks: "docs/locks.md",
    operations: "docs/operations.md",
    postgres: "docs/postgres.md",
    queue: "docs/queue.md",
    workflows: "docs/workflows.md",
}
