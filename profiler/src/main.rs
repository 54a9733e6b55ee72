//! The `arcprof` executable.

fn main() -> std::process::ExitCode {
    arcprof::main()
}
