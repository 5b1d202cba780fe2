CREATE ROLE wallet_identity_sync LOGIN;
GRANT USAGE ON SCHEMA wallet TO wallet_identity_sync;
GRANT SELECT, INSERT, UPDATE ON wallet.user_display_replicas TO wallet_identity_sync;
GRANT SELECT, INSERT, UPDATE ON wallet.identity_sync_positions TO wallet_identity_sync;
GRANT SELECT, INSERT, UPDATE ON wallet.identity_sync_companies TO wallet_identity_sync;
GRANT SELECT, INSERT, DELETE ON wallet.identity_sync_inbox TO wallet_identity_sync;
GRANT SELECT ON wallet.identity_sync_migrations TO wallet_identity_sync;
GRANT SELECT, INSERT, UPDATE ON wallet.identity_sync_notes, wallet.identity_sync_partition_notes,
    wallet.identity_sync_settlements, wallet.identity_sync_imports, wallet.identity_sync_dumps TO wallet_identity_sync;
GRANT SELECT, INSERT ON wallet.identity_sync_skips TO wallet_identity_sync;
GRANT SELECT, UPDATE ON wallet.identity_sync_lease, wallet.identity_sync_stamps TO wallet_identity_sync;
GRANT SELECT, INSERT, UPDATE, DELETE ON wallet.identity_sync_instances TO wallet_identity_sync;
GRANT SELECT ON wallet.identity_sync_freshness TO wallet_identity_sync;
