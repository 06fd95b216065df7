//! The `distlock` command. Its code is in `cli/`, where it can use the crate's private parts.

fn main() -> std::process::ExitCode {
    distlock::__private::command()
}
