-- Written by commit cd11622, as `pg_dump --inserts --no-owner` prints it, less the session settings.
CREATE SCHEMA wallet;
CREATE TABLE wallet.identity_sync_companies (
    company_id uuid NOT NULL,
    name character varying(256) NOT NULL,
    version bigint NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE wallet.identity_sync_inbox (
    key text NOT NULL COLLATE pg_catalog."C",
    processed_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE wallet.identity_sync_migrations (
    version integer NOT NULL,
    name text NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE wallet.identity_sync_positions (
    topic text NOT NULL,
    partition integer NOT NULL,
    topic_id uuid NOT NULL,
    next_offset bigint NOT NULL,
    backlog_end bigint NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE wallet.user_display_replicas (
    user_id uuid NOT NULL,
    display_name character varying(384) NOT NULL,
    company_id uuid,
    company_name character varying(256),
    identity_user_version bigint,
    identity_company_version bigint,
    created_at timestamp with time zone NOT NULL,
    updated_at timestamp with time zone NOT NULL
);
INSERT INTO wallet.identity_sync_companies VALUES ('00000000-0000-0000-0000-000000000007', 'Север «1»', 2, '2026-12-26 07:37:24.858799+00');
INSERT INTO wallet.identity_sync_companies VALUES ('00000000-0000-0000-0000-000000000009', 'No agents yet', 1, '2026-12-26 07:37:24.858799+00');
INSERT INTO wallet.identity_sync_inbox VALUES ('wallet-identity-users:0a1b2c3d-0000-4000-8000-00000000000f', '2026-12-26 07:37:23.875795+00');
INSERT INTO wallet.identity_sync_inbox VALUES ('wallet-identity-users:five', '2026-12-26 07:37:23.875795+00');
INSERT INTO wallet.identity_sync_inbox VALUES ('wallet-identity-users:no agency name', '2026-12-26 07:37:23.875795+00');
INSERT INTO wallet.identity_sync_inbox VALUES ('wallet-identity-users:order-17', '2026-12-26 07:37:23.875795+00');
INSERT INTO wallet.identity_sync_inbox VALUES ('wallet-identity-users:sha256:6950b77638b2af5f754276f1012fb65153f6b65ada467a8a65837fa25c22e984', '2026-12-26 07:37:23.875795+00');
INSERT INTO wallet.identity_sync_inbox VALUES ('wallet-identity-users:company-7', '2026-12-26 07:37:24.858799+00');
INSERT INTO wallet.identity_sync_inbox VALUES ('wallet-identity-users:company-9', '2026-12-26 07:37:24.858799+00');
INSERT INTO wallet.identity_sync_migrations VALUES (1, '0001_replica', '2026-12-26 07:37:23.298346+00');
INSERT INTO wallet.identity_sync_positions VALUES ('pin.identity.users.v1', 0, '2dd52ea5-6a5a-4451-9512-e9144ac16f94', 9, 0, '2026-12-26 07:37:23.875795+00');
INSERT INTO wallet.identity_sync_positions VALUES ('pin.identity.companies.v1', 0, 'a72f960a-fccf-4a89-be5b-02bbe9a14453', 2, 0, '2026-12-26 07:37:24.858799+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000003', '', NULL, NULL, 1, NULL, '2026-12-26 07:37:23.88247+00', '2026-12-26 07:37:23.88247+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000004', 'Ли', '00000000-0000-0000-0000-000000000008', NULL, 9223372036854775807, NULL, '2026-12-26 07:37:23.88247+00', '2026-12-26 07:37:23.88247+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000005', 'Ким Ён', NULL, NULL, 2, NULL, '2026-12-26 07:37:23.88247+00', '2026-12-26 07:37:23.88247+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000001', 'Иванова Анна Сергеевна', '00000000-0000-0000-0000-000000000007', 'Север «1»', 3, 2, '2026-12-26 07:37:23.88247+00', '2026-12-26 07:37:24.873152+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000002', 'O''Neil Pat', '00000000-0000-0000-0000-000000000007', 'Север «1»', 1, 2, '2026-12-26 07:37:23.88247+00', '2026-12-26 07:37:24.873152+00');
ALTER TABLE ONLY wallet.identity_sync_companies
    ADD CONSTRAINT identity_sync_companies_pkey PRIMARY KEY (company_id);
ALTER TABLE ONLY wallet.identity_sync_inbox
    ADD CONSTRAINT identity_sync_inbox_pkey PRIMARY KEY (key);
ALTER TABLE ONLY wallet.identity_sync_migrations
    ADD CONSTRAINT identity_sync_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY wallet.identity_sync_positions
    ADD CONSTRAINT identity_sync_positions_pkey PRIMARY KEY (topic, partition);
ALTER TABLE ONLY wallet.user_display_replicas
    ADD CONSTRAINT user_display_replicas_pkey PRIMARY KEY (user_id);
CREATE INDEX ix_identity_sync_inbox_processed_at ON wallet.identity_sync_inbox USING btree (processed_at);
CREATE INDEX ix_user_display_replicas_company ON wallet.user_display_replicas USING btree (company_id) WHERE (company_id IS NOT NULL);
CREATE INDEX ix_user_display_replicas_named ON wallet.user_display_replicas USING btree (company_id, identity_company_version DESC NULLS LAST) WHERE (company_name IS NOT NULL);
