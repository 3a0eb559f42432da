fn main() -> std::process::ExitCode {
    syndic_relay::cli::main()
}
