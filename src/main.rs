fn main() {
    wallet_identity_sync::main()
}
