-- The history of migrations. `migrate` has made it already, but someone who applies these files by
-- hand has not.
CREATE TABLE IF NOT EXISTS wallet.identity_sync_migrations (
    version    integer PRIMARY KEY,
    name       text NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);

INSERT INTO wallet.identity_sync_migrations (version, name)
VALUES (1, '0001_replica'), (2, '0002_positions'), (3, '0003_proof'), (4, '0004_repairs'),
       (5, '0005_freshness'), (6, '0006_notes')
ON CONFLICT (version) DO NOTHING;

-- The inbox holds message ids and nothing else.
DELETE FROM wallet.identity_sync_inbox WHERE processed_at = 'infinity';

COMMENT ON TABLE wallet.identity_sync_inbox IS
    'Message ids already processed, as wallet-identity-users:{MessageId}, pruned after 7 days.';

-- Positions.
ALTER TABLE wallet.identity_sync_positions
    -- The highest that next_offset has been in this log. A replay meets the records below it again.
    ADD COLUMN furthest_offset    bigint,
    -- Whether the record at blocked_offset has failed by itself, so that `skip` may pass it.
    ADD COLUMN is_record_at_fault boolean NOT NULL DEFAULT false,
    -- Whose events the topic holds: user or company. It is null until a worker has resumed here.
    ADD COLUMN source             text,
    -- The stamp: the position has passed all that Kafka had acknowledged by fresh_as_of, and the topic
    -- had at most partition_count partitions then.
    ADD COLUMN fresh_as_of        timestamptz,
    ADD COLUMN partition_count    integer,
    -- Where there is no stamp yet, the lag counts from this time.
    ADD COLUMN unknown_since      timestamptz NOT NULL DEFAULT now();

UPDATE wallet.identity_sync_positions stored
SET source = stamps.source,
    fresh_as_of = CASE WHEN next_offset >= stamps.end_offsets[partition + 1]
                       THEN stamps.fresh_as_of[partition + 1] END,
    partition_count = cardinality(stamps.fresh_as_of),
    unknown_since = coalesce(stamps.unknown_since, now())
FROM wallet.identity_sync_stamps stamps
WHERE (stored.topic, stored.topic_id, stored.cluster_id)
    = (stamps.topic, stamps.topic_id, stamps.cluster_id);

UPDATE wallet.identity_sync_positions
SET furthest_offset = next_offset,
    is_record_at_fault = coalesce(failed_offset = blocked_offset, false),
    leader_epoch = CASE WHEN epoch_offset >= next_offset THEN leader_epoch END,
    cluster_id = coalesce(cluster_id, (SELECT cluster_id FROM wallet.identity_sync_lease), '');

-- The records that count as stale in every replay: those that Kafka held of a key when it was reset.
CREATE TABLE wallet.identity_sync_voids (
    number      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- The key. Without one, every record at these offsets is void.
    source      text,
    id          uuid,
    cluster_id  text NOT NULL,
    topic       text NOT NULL,
    topic_id    uuid NOT NULL,
    partition   integer NOT NULL,
    from_offset bigint NOT NULL,
    -- The first offset that is not void.
    to_offset   bigint NOT NULL
);

INSERT INTO wallet.identity_sync_voids (cluster_id, topic, topic_id, partition, from_offset, to_offset)
SELECT cluster_id, topic, superseded_topic_id, partition, overruled, overruled + 1
FROM wallet.identity_sync_positions, unnest(superseded_offsets) AS overruled
WHERE superseded_topic_id IS NOT NULL;

-- A position may not say which source it belongs to, so a key gets a void below each. Where there
-- is no position yet, the void is of no topic, and so covers the first backlog of any.
INSERT INTO wallet.identity_sync_voids
    (source, id, cluster_id, topic, topic_id, partition, from_offset, to_offset)
SELECT settled.source, id, coalesce(cluster_id, ''), coalesce(topic, ''),
       coalesce(topic_id, '00000000-0000-0000-0000-000000000000'), coalesce(partition, 0),
       0, coalesce(next_offset, 0)
FROM wallet.identity_sync_settlements settled LEFT JOIN wallet.identity_sync_positions ON true;

CREATE INDEX ix_identity_sync_voids_id ON wallet.identity_sync_voids (id);

ALTER TABLE wallet.identity_sync_positions
    ALTER COLUMN furthest_offset SET NOT NULL,
    ALTER COLUMN cluster_id SET NOT NULL,
    DROP COLUMN epoch_offset,
    DROP COLUMN failed_offset,
    DROP COLUMN superseded_offsets,
    DROP COLUMN superseded_topic_id,
    DROP COLUMN was_replaced;

-- Notes. A user or a company has at most one, and so has a partition, whose note has no id. A note
-- is open while the stored version is below `version`, or is not above `versionless_at`. Once it has
-- closed both are null, and it stays only so that a replay does not open it again.
ALTER TABLE wallet.identity_sync_notes DROP CONSTRAINT identity_sync_notes_pkey;

ALTER TABLE wallet.identity_sync_notes RENAME COLUMN outdated_up_to TO versionless_at;

ALTER TABLE wallet.identity_sync_notes
    ADD COLUMN number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ALTER COLUMN id DROP NOT NULL,
    -- The last record that was noted. A note that `reset` made has none.
    ALTER COLUMN partition DROP NOT NULL,
    ALTER COLUMN record_offset DROP NOT NULL,
    ALTER COLUMN noted_at SET DEFAULT statement_timestamp(),
    DROP COLUMN topic_id,
    DROP COLUMN record_time;

CREATE UNIQUE INDEX ix_identity_sync_notes_key ON wallet.identity_sync_notes (id, source);

CREATE UNIQUE INDEX ix_identity_sync_notes_partition
    ON wallet.identity_sync_notes (source, partition) WHERE id IS NULL;

UPDATE wallet.identity_sync_notes note SET versionless_at = NULL
WHERE versionless_at < CASE source
    WHEN 'user' THEN (SELECT identity_user_version FROM wallet.user_display_replicas
                      WHERE user_id = note.id)
    ELSE (SELECT version FROM wallet.identity_sync_companies WHERE company_id = note.id) END;

UPDATE wallet.identity_sync_notes
SET version = CASE WHEN version - 1 = versionless_at THEN version END,
    versionless_at = CASE WHEN version - 1 = versionless_at THEN NULL ELSE versionless_at END;

INSERT INTO wallet.identity_sync_notes
    (source, versionless_at, reason, partition, record_offset, noted_at)
SELECT source, CASE WHEN noted_at >= coalesce(as_of, '-infinity') THEN 0 END,
       reason, partition, record_offset, noted_at
FROM wallet.identity_sync_partition_notes LEFT JOIN wallet.identity_sync_dumps USING (source);

-- A key that was settled by time may since have lost a purge to a clock that was off.
INSERT INTO wallet.identity_sync_notes AS old (source, id, versionless_at, reason)
SELECT source, id,
       coalesce(CASE source
           WHEN 'user' THEN (SELECT identity_user_version FROM wallet.user_display_replicas
                             WHERE user_id = settled.id)
           ELSE (SELECT version FROM wallet.identity_sync_companies WHERE company_id = settled.id)
       END, 0),
       'reset'
FROM wallet.identity_sync_settlements settled
ON CONFLICT (source, id) DO UPDATE
SET versionless_at = greatest(old.versionless_at, excluded.versionless_at),
    reason = excluded.reason, noted_at = excluded.noted_at;

-- Counting the open notes reads only this index, however many have closed.
CREATE INDEX ix_identity_sync_notes_open ON wallet.identity_sync_notes (id)
    WHERE coalesce(version, versionless_at) IS NOT NULL;

-- A copy of the database has another oid, and so does not take the original's workers for its own.
ALTER TABLE wallet.identity_sync_instances ADD COLUMN database_oid oid;

-- The position that was written last says which topic is a source's current one, and how many
-- partitions it has. A stamp does not count during a replay, or if the clock has been set back since.
CREATE OR REPLACE VIEW wallet.identity_sync_freshness AS
SELECT sources.source,
       (SELECT CASE WHEN count(*) = latest.partition_count THEN min(stored.fresh_as_of) END
        FROM wallet.identity_sync_positions stored
        WHERE (stored.topic, stored.topic_id, stored.cluster_id)
            = (latest.topic, latest.topic_id, latest.cluster_id)
          AND stored.partition < latest.partition_count
          AND stored.next_offset >= stored.furthest_offset AND stored.fresh_as_of <= clock_timestamp()
       ) AS fresh_as_of
FROM (VALUES ('user'), ('company')) AS sources (source)
LEFT JOIN LATERAL (
    SELECT topic, topic_id, cluster_id, partition_count FROM wallet.identity_sync_positions
    WHERE source = sources.source ORDER BY updated_at DESC LIMIT 1
) latest ON true;

DROP TABLE wallet.identity_sync_partition_notes, wallet.identity_sync_settlements,
           wallet.identity_sync_imports, wallet.identity_sync_dumps, wallet.identity_sync_stamps;

-- A role that may read the positions may read the later tables, and one that may update the
-- positions may write them. The grantee 0 is PUBLIC.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('GRANT %s ON wallet.%I TO %s', later.privileges, later.name,
                      coalesce(nullif(held.grantee, 0)::regrole::text, 'PUBLIC'))
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) AS held
        JOIN (VALUES ('SELECT', 'identity_sync_notes', 'SELECT'),
                     ('UPDATE', 'identity_sync_notes', 'INSERT, UPDATE'),
                     ('SELECT', 'identity_sync_voids', 'SELECT'),
                     ('UPDATE', 'identity_sync_voids', 'INSERT, UPDATE'),
                     ('SELECT', 'identity_sync_skips', 'SELECT'),
                     ('UPDATE', 'identity_sync_skips', 'INSERT'),
                     ('SELECT', 'identity_sync_lease', 'SELECT'),
                     ('UPDATE', 'identity_sync_lease', 'UPDATE'),
                     ('SELECT', 'identity_sync_instances', 'SELECT'),
                     ('UPDATE', 'identity_sync_instances', 'INSERT, UPDATE, DELETE'),
                     ('SELECT', 'identity_sync_freshness', 'SELECT')
             ) AS later (on_positions, name, privileges) ON later.on_positions = held.privilege_type
        WHERE pg_class.oid = 'wallet.identity_sync_positions'::regclass
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

-- With room left in its pages and no index on a name, a rename leaves the indexes alone. A
-- fillfactor that the wallet has chosen is kept, and a partitioned table cannot have one.
DO $$ BEGIN
    IF EXISTS (SELECT FROM pg_class
               WHERE oid = 'wallet.user_display_replicas'::regclass AND relkind = 'r'
                 AND NOT EXISTS (SELECT FROM pg_options_to_table(reloptions)
                                 WHERE option_name = 'fillfactor'))
    THEN
        ALTER TABLE wallet.user_display_replicas SET (fillfactor = 90);
    END IF;
END $$;

-- This comes last, because it keeps the wallet's readers waiting until the commit.
DROP INDEX IF EXISTS wallet.ix_user_display_replicas_named;
