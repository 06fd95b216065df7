//! Each misuse of an attribute gives one compile error, on the mistake, that names the fix.
//!
//! After a change to a message, run with `TRYBUILD=overwrite` and read the difference.

#[test]
fn each_misuse_gives_its_error() {
    trybuild::TestCases::new().compile_fail("*/*.rs");
}

#[test]
fn each_misuse_gives_one_error_only() {
    for entry in ["lock", "idempotent"].iter().flat_map(|dir| std::fs::read_dir(dir).unwrap()) {
        let expected = entry.unwrap().path().with_extension("stderr");
        let text = std::fs::read_to_string(&expected).unwrap();
        let diagnostics =
            text.lines().filter(|line| line.starts_with("error") || line.starts_with("warning"));
        assert_eq!(diagnostics.count(), 1, "{}", expected.display());
    }
}
