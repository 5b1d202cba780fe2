-- Written by commit 30f05b4, as `pg_dump --inserts --no-owner` prints it, less the session settings.
CREATE SCHEMA wallet;
CREATE TABLE wallet.identity_sync_companies (
    company_id uuid NOT NULL,
    name character varying(256) NOT NULL,
    version bigint NOT NULL,
    updated_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE wallet.identity_sync_dumps (
    source text NOT NULL,
    as_of timestamp with time zone NOT NULL
);
CREATE TABLE wallet.identity_sync_lease (
    only_row boolean DEFAULT true NOT NULL,
    cluster_id text,
    group_id text,
    renewed_at timestamp with time zone,
    CONSTRAINT identity_sync_lease_only_row_check CHECK (only_row)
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
    superseded_topic_id uuid,
    failed_offset bigint,
    retry_at timestamp with time zone,
    was_replaced boolean DEFAULT false NOT NULL,
    cluster_id text
);
CREATE TABLE wallet.identity_sync_stamps (
    source text NOT NULL,
    topic text,
    topic_id uuid,
    cluster_id text,
    listed_at timestamp with time zone,
    end_offsets bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    fresh_as_of timestamp with time zone[] DEFAULT '{}'::timestamp with time zone[] NOT NULL,
    unknown_since timestamp with time zone
);
CREATE VIEW wallet.identity_sync_freshness AS
 SELECT stamps.source,
    ( SELECT
                CASE
                    WHEN bool_and((stored.topic IS NOT NULL)) THEN min(stamp.fresh_as_of)
                    ELSE NULL::timestamp with time zone
                END AS "case"
           FROM (UNNEST(stamps.end_offsets, stamps.fresh_as_of) WITH ORDINALITY stamp(end_offset, fresh_as_of, number)
             LEFT JOIN wallet.identity_sync_positions stored ON (((stored.topic = stamps.topic) AND (stored.partition = (stamp.number - 1)) AND (stored.topic_id = stamps.topic_id) AND (stored.next_offset >= stamp.end_offset))))
          WHERE (stamps.cluster_id = ( SELECT identity_sync_lease.cluster_id
                   FROM wallet.identity_sync_lease))) AS fresh_as_of
   FROM wallet.identity_sync_stamps stamps;
COMMENT ON VIEW wallet.identity_sync_freshness IS 'For user and for company events: the worker has passed all that Kafka had acknowledged by fresh_as_of, on this server''s clock. Null means that it is not known.';
CREATE TABLE wallet.identity_sync_imports (
    source text NOT NULL,
    id uuid NOT NULL,
    version bigint NOT NULL,
    as_of timestamp with time zone,
    renamed_at timestamp with time zone
);
CREATE TABLE wallet.identity_sync_inbox (
    key text NOT NULL COLLATE pg_catalog."C",
    processed_at timestamp with time zone DEFAULT now() NOT NULL
);
COMMENT ON TABLE wallet.identity_sync_inbox IS 'Message ids already processed, as wallet-identity-users:{MessageId}, pruned after 7 days. Also each version that a dump held, as import:{user|company}:{id}:{version}; its processed_at is infinity, so that it is never pruned.';
CREATE TABLE wallet.identity_sync_instances (
    id uuid NOT NULL,
    host text NOT NULL,
    pid bigint NOT NULL,
    release text NOT NULL,
    cluster_id text,
    group_id text NOT NULL,
    settings jsonb NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    seen_at timestamp with time zone DEFAULT now() NOT NULL,
    is_stopped boolean DEFAULT false NOT NULL
);
CREATE TABLE wallet.identity_sync_migrations (
    version integer NOT NULL,
    name text NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE wallet.identity_sync_notes (
    source text NOT NULL,
    id uuid NOT NULL,
    outdated_up_to bigint,
    reason text NOT NULL,
    version bigint,
    topic_id uuid NOT NULL,
    partition integer NOT NULL,
    record_offset bigint NOT NULL,
    record_time timestamp with time zone NOT NULL,
    noted_at timestamp with time zone NOT NULL
);
CREATE TABLE wallet.identity_sync_partition_notes (
    source text NOT NULL,
    partition integer NOT NULL,
    reason text NOT NULL,
    topic_id uuid NOT NULL,
    record_offset bigint NOT NULL,
    record_time timestamp with time zone NOT NULL,
    noted_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL
);
CREATE TABLE wallet.identity_sync_settlements (
    source text NOT NULL,
    id uuid NOT NULL,
    as_of timestamp with time zone NOT NULL
);
CREATE TABLE wallet.identity_sync_skips (
    topic text NOT NULL,
    partition integer NOT NULL,
    topic_id uuid NOT NULL,
    record_offset bigint NOT NULL,
    key uuid NOT NULL,
    version bigint NOT NULL,
    skipped_at timestamp with time zone DEFAULT now() NOT NULL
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
)
WITH (fillfactor='90');
INSERT INTO wallet.identity_sync_companies VALUES ('00000000-0000-0000-0000-000000000007', 'Новое', 3, '2026-12-30 07:53:57.307584+00');
INSERT INTO wallet.identity_sync_dumps VALUES ('user', '2026-12-30 07:53:57.315594+00');
INSERT INTO wallet.identity_sync_imports VALUES ('user', '00000000-0000-0000-0000-00000000000a', 2, '2026-12-30 07:53:57.315594+00', NULL);
INSERT INTO wallet.identity_sync_imports VALUES ('user', '00000000-0000-0000-0000-000000000003', 1, '2026-12-30 07:53:57.315594+00', NULL);
INSERT INTO wallet.identity_sync_imports VALUES ('user', '00000000-0000-0000-0000-000000000002', 4, '2026-12-30 07:53:57.315594+00', NULL);
INSERT INTO wallet.identity_sync_instances VALUES ('12f72603-6fd0-5151-de23-260cd5b8235c', 'vm', 7790, '0.3.0', 'd2FsbGV0LWlkZW50aXR5IQ', 'wallet-identity-users', '{"WALLET_SYNC_TIME_NAME": "", "WALLET_SYNC_USERS_TOPIC": "pin.identity.users.v1", "WALLET_SYNC_COMPANY_NAMES": "siblings", "WALLET_SYNC_COMPANIES_TOPIC": "pin.identity.companies.v1", "WALLET_SYNC_EVENT_TYPE_NAME": "", "WALLET_SYNC_MESSAGE_ID_NAME": "", "WALLET_SYNC_USER_UPSERT_TYPES": "", "WALLET_SYNC_COMPANY_UPSERT_TYPES": ""}', '2026-12-30 07:53:55.864882+00', '2026-12-30 07:54:02.153151+00', true);
INSERT INTO wallet.identity_sync_lease VALUES (true, 'd2FsbGV0LWlkZW50aXR5IQ', 'wallet-identity-users', '2026-12-30 07:54:01.89118+00');
INSERT INTO wallet.identity_sync_migrations VALUES (1, '0001_replica', '2026-12-30 07:53:55.707341+00');
INSERT INTO wallet.identity_sync_migrations VALUES (2, '0002_positions', '2026-12-30 07:53:55.723184+00');
INSERT INTO wallet.identity_sync_migrations VALUES (3, '0003_proof', '2026-12-30 07:53:55.729443+00');
INSERT INTO wallet.identity_sync_migrations VALUES (4, '0004_repairs', '2026-12-30 07:53:55.736151+00');
INSERT INTO wallet.identity_sync_migrations VALUES (5, '0005_freshness', '2026-12-30 07:53:55.748598+00');
INSERT INTO wallet.identity_sync_notes VALUES ('user', '00000000-0000-0000-0000-000000000003', 0, 'dead_lettered', 1, '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 0, 3, '2026-01-15 10:10:00+00', '2026-12-30 07:53:56.092521+00');
INSERT INTO wallet.identity_sync_notes VALUES ('user', '00000000-0000-0000-0000-000000000008', NULL, 'dead_lettered', 1, '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 0, 5, '2026-01-15 10:10:00+00', '2026-12-30 07:53:56.092521+00');
INSERT INTO wallet.identity_sync_notes VALUES ('user', '00000000-0000-0000-0000-000000000004', 3, 'dead_lettered', 4, '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 0, 8, '2026-01-15 10:20:00+00', '2026-12-30 07:53:57.410249+00');
INSERT INTO wallet.identity_sync_notes VALUES ('user', '00000000-0000-0000-0000-000000000005', 2, 'dead_lettered', NULL, '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 0, 10, '2026-01-15 10:20:00+00', '2026-12-30 07:53:57.410249+00');
INSERT INTO wallet.identity_sync_notes VALUES ('user', '00000000-0000-0000-0000-000000000006', 2, 'dead_lettered', NULL, '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 0, 12, '2026-01-15 10:20:00+00', '2026-12-30 07:53:57.410249+00');
INSERT INTO wallet.identity_sync_notes VALUES ('user', '00000000-0000-0000-0000-00000000000b', 5, 'regressed', 2, '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 0, 15, '2026-01-15 10:30:00+00', '2026-12-30 07:53:58.065519+00');
INSERT INTO wallet.identity_sync_notes VALUES ('user', '00000000-0000-0000-0000-00000000000c', 0, 'skipped', 1, '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 0, 16, '2026-01-15 10:30:00+00', '2026-12-30 07:53:58.122982+00');
INSERT INTO wallet.identity_sync_partition_notes VALUES ('user', 0, 'dead_lettered', '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 6, '2026-01-15 10:10:00+00', '2026-12-30 07:53:56.090803+00');
INSERT INTO wallet.identity_sync_partition_notes VALUES ('company', 0, 'dead_lettered', '67824492-6840-4675-9d4d-1a6f53f0c29b', 2, '2026-01-15 10:20:00+00', '2026-12-30 07:53:57.437308+00');
INSERT INTO wallet.identity_sync_positions VALUES ('pin.identity.companies.v1', 0, '67824492-6840-4675-9d4d-1a6f53f0c29b', 3, 2, '2026-12-30 07:53:57.434309+00', 0, 3, NULL, NULL, '{}', NULL, NULL, NULL, false, 'd2FsbGV0LWlkZW50aXR5IQ');
INSERT INTO wallet.identity_sync_positions VALUES ('pin.identity.users.v1', 0, '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 17, 7, '2026-12-30 07:53:59.622089+00', 0, 17, NULL, NULL, '{}', NULL, 16, '2026-12-30 07:53:59.071011+00', false, 'd2FsbGV0LWlkZW50aXR5IQ');
INSERT INTO wallet.identity_sync_settlements VALUES ('user', '00000000-0000-0000-0000-000000000001', '2026-01-15 10:10:00+00');
INSERT INTO wallet.identity_sync_settlements VALUES ('company', '00000000-0000-0000-0000-000000000007', '2026-01-15 10:10:00+00');
INSERT INTO wallet.identity_sync_settlements VALUES ('user', '00000000-0000-0000-0000-000000000002', '2026-12-30 07:53:57.315594+00');
INSERT INTO wallet.identity_sync_skips VALUES ('pin.identity.users.v1', 0, '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 16, '00000000-0000-0000-0000-00000000000c', 1, '2026-12-30 07:53:58.120257+00');
INSERT INTO wallet.identity_sync_stamps VALUES ('company', 'pin.identity.companies.v1', '67824492-6840-4675-9d4d-1a6f53f0c29b', 'd2FsbGV0LWlkZW50aXR5IQ', '2026-12-30 07:53:59.889239+00', '{3}', '{"2026-12-30 07:53:59.889239+00"}', NULL);
INSERT INTO wallet.identity_sync_stamps VALUES ('user', 'pin.identity.users.v1', '05645fb5-f61a-4f4c-944a-4f84ad4bc104', 'd2FsbGV0LWlkZW50aXR5IQ', '2026-12-30 07:53:59.889239+00', '{17}', '{"2026-12-30 07:53:59.889239+00"}', NULL);
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000001', '', NULL, NULL, 3, NULL, '2026-12-30 07:53:56.066402+00', '2026-12-30 07:53:57.203932+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000003', 'User 3 v1', '00000000-0000-0000-0000-000000000007', 'Новое', 1, 3, '2026-12-30 07:53:56.095533+00', '2026-12-30 07:53:57.307584+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-00000000000a', 'Ким Ён', NULL, NULL, 2, NULL, '2026-12-30 07:53:57.369093+00', '2026-12-30 07:53:57.369093+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000002', '', NULL, NULL, 4, NULL, '2026-12-30 07:53:56.066402+00', '2026-12-30 07:53:57.378546+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000004', 'User 4 v2', NULL, NULL, 2, NULL, '2026-12-30 07:53:57.412503+00', '2026-12-30 07:53:57.412503+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000005', 'User 5 v2', NULL, NULL, 2, NULL, '2026-12-30 07:53:57.412503+00', '2026-12-30 07:53:57.412503+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-000000000006', 'User 6 v3', NULL, NULL, 3, NULL, '2026-12-30 07:53:57.412503+00', '2026-12-30 07:53:57.412503+00');
INSERT INTO wallet.user_display_replicas VALUES ('00000000-0000-0000-0000-00000000000b', 'User 11 v5', NULL, NULL, 5, NULL, '2026-12-30 07:53:57.412503+00', '2026-01-15 10:20:00+00');
ALTER TABLE ONLY wallet.identity_sync_companies
    ADD CONSTRAINT identity_sync_companies_pkey PRIMARY KEY (company_id);
ALTER TABLE ONLY wallet.identity_sync_dumps
    ADD CONSTRAINT identity_sync_dumps_pkey PRIMARY KEY (source);
ALTER TABLE ONLY wallet.identity_sync_imports
    ADD CONSTRAINT identity_sync_imports_pkey PRIMARY KEY (id, source);
ALTER TABLE ONLY wallet.identity_sync_inbox
    ADD CONSTRAINT identity_sync_inbox_pkey PRIMARY KEY (key);
ALTER TABLE ONLY wallet.identity_sync_instances
    ADD CONSTRAINT identity_sync_instances_pkey PRIMARY KEY (id);
ALTER TABLE ONLY wallet.identity_sync_lease
    ADD CONSTRAINT identity_sync_lease_pkey PRIMARY KEY (only_row);
ALTER TABLE ONLY wallet.identity_sync_migrations
    ADD CONSTRAINT identity_sync_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY wallet.identity_sync_notes
    ADD CONSTRAINT identity_sync_notes_pkey PRIMARY KEY (source, id);
ALTER TABLE ONLY wallet.identity_sync_partition_notes
    ADD CONSTRAINT identity_sync_partition_notes_pkey PRIMARY KEY (source, partition);
ALTER TABLE ONLY wallet.identity_sync_positions
    ADD CONSTRAINT identity_sync_positions_pkey PRIMARY KEY (topic, partition);
ALTER TABLE ONLY wallet.identity_sync_settlements
    ADD CONSTRAINT identity_sync_settlements_pkey PRIMARY KEY (id, source);
ALTER TABLE ONLY wallet.identity_sync_skips
    ADD CONSTRAINT identity_sync_skips_pkey PRIMARY KEY (topic, partition, topic_id, record_offset, key, version);
ALTER TABLE ONLY wallet.identity_sync_stamps
    ADD CONSTRAINT identity_sync_stamps_pkey PRIMARY KEY (source);
ALTER TABLE ONLY wallet.user_display_replicas
    ADD CONSTRAINT user_display_replicas_pkey PRIMARY KEY (user_id);
CREATE INDEX ix_identity_sync_inbox_processed_at ON wallet.identity_sync_inbox USING btree (processed_at);
CREATE INDEX ix_user_display_replicas_company ON wallet.user_display_replicas USING btree (company_id) WHERE (company_id IS NOT NULL);
