-- Written by commit 7e46b4e, as `pg_dump --inserts --no-owner` prints it, less the session settings.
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
COMMENT ON TABLE wallet.identity_sync_inbox IS 'Message ids already processed, as wallet-identity-users:{MessageId}, pruned after 7 days. Also each version that a dump held, as import:{user|company}:{id}:{version}; its processed_at is infinity, so that it is never pruned.';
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
    updated_at timestamp with time zone DEFAULT now() NOT NULL,
    leader_epoch integer,
    epoch_offset bigint,
    blocked_offset bigint,
    blocked_reason text,
    superseded_offsets bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    superseded_topic_id uuid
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
INSERT INTO wallet.identity_sync_companies VALUES ('00000000-0000-0000-0000-000000000007', 'Новое', 3, '2026-12-29 03:29:15.83816+00');
INSERT INTO wallet.identity_sync_companies VALUES ('00000000-0000-0000-0000-000000000009', 'Запад', 4, '2026-12-29 03:29:15.905712+00');
INSERT INTO wallet.identity_sync_inbox VALUES ('import:company:00000000-0000-0000-0000-000000000009:4', 'infinity');
INSERT INTO wallet.identity_sync_inbox VALUES ('import:user:00000000-0000-0000-0000-000000000004:5', 'infinity');
INSERT INTO wallet.identity_sync_inbox VALUES ('import:user:00000000-0000-0000-0000-000000000005:2', 'infinity');
INSERT INTO wallet.identity_sync_migrations VALUES (1, '0001_replica', '2026-12-29 03:29:14.473884+00');
INSERT INTO wallet.identity_sync_migrations VALUES (2, '0002_positions', '2026-12-29 03:29:14.487019+00');
INSERT INTO wallet.identity_sync_migrations VALUES (3, '0003_proof', '2026-12-29 03:29:14.491942+00');
INSERT INTO wallet.identity_sync_positions VALUES ('pin.identity.users.v1', 0, 'd8c58ce7-c968-4fa7-9d5e-40c44a90f666', 7, 8, '2026-12-29 03:29:15.140314+00', 0, 7, 7, 'the record at offset 7 (key 00000000-0000-0000-0000-000000000006) cannot be applied: PostgreSQL rejects the row: check violation (SQLSTATE 23514), table user_display_replicas, constraint no_pak: new row for relation "user_display_replicas" violates check constraint "no_pak"', '{2}', 'd8c58ce7-c968-4fa7-9d5e-40c44a90f666');
INSERT INTO wallet.identity_sync_positions VALUES ('pin.identity.companies.v1', 0, '5b0727a9-7046-4b8d-9e5d-98c1d526ca5b', 3, 3, '2026-12-29 03:29:15.071831+00', 0, 3, NULL, NULL, '{1}', '5b0727a9-7046-4b8d-9e5d-98c1d526ca5b');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000003', 'User 3 v1', NULL, NULL, 1, NULL, '2026-12-29 03:29:15.143943+00', '2026-12-29 03:29:15.143943+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000001', '', NULL, NULL, 3, NULL, '2026-12-29 03:29:15.076475+00', '2026-12-29 03:29:15.833727+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000002', 'User 2 v1', '00000000-0000-0000-0000-000000000007', 'Новое', 1, 3, '2026-12-29 03:29:15.076475+00', '2026-12-29 03:29:15.83816+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000005', 'Ким Ён', '00000000-0000-0000-0000-000000000009', 'Запад', 2, 4, '2026-12-29 03:29:15.913647+00', '2026-12-29 03:29:15.913647+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000004', 'Ли Анна', NULL, NULL, 5, NULL, '2026-12-29 03:29:15.143943+00', '2026-12-29 03:29:15.914447+00');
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
