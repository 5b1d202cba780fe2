CREATE ROLE wallet_identity_sync LOGIN;
GRANT USAGE ON SCHEMA wallet TO wallet_identity_sync;
GRANT SELECT, INSERT, UPDATE ON wallet.user_display_replicas TO wallet_identity_sync;
GRANT SELECT, INSERT, UPDATE ON wallet.identity_sync_positions TO wallet_identity_sync;
GRANT SELECT, INSERT, UPDATE ON wallet.identity_sync_companies TO wallet_identity_sync;
GRANT SELECT, INSERT, DELETE ON wallet.identity_sync_inbox TO wallet_identity_sync;
GRANT SELECT ON wallet.identity_sync_migrations TO wallet_identity_sync;
