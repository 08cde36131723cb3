fn main() -> std::process::ExitCode {
    simbroker::main()
}
