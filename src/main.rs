fn main() -> std::process::ExitCode {
    wallet_identity_sync::main()
}
