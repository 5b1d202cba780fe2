ALTER TABLE wallet.identity_sync_positions
    -- The Kafka cluster that the offset belongs to. Null if an older release stored it.
    ADD COLUMN cluster_id text;

-- The one Kafka cluster and consumer group whose instances may move the positions. They renew it
-- with every stamp, and others may take it a minute after the last.
CREATE TABLE wallet.identity_sync_lease (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    cluster_id text,
    group_id   text,
    renewed_at timestamptz
);

INSERT INTO wallet.identity_sync_lease DEFAULT VALUES;

-- Each process that has run within the last hour, with the settings that decide rows.
CREATE TABLE wallet.identity_sync_instances (
    id         uuid PRIMARY KEY,
    host       text NOT NULL,
    pid        bigint NOT NULL,
    release    text NOT NULL,
    -- Null until the instance has reached Kafka.
    cluster_id text,
    group_id   text NOT NULL,
    settings   jsonb NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at    timestamptz NOT NULL DEFAULT now(),
    is_stopped boolean NOT NULL DEFAULT false
);

-- How fresh the partitions of each source's current topic are. One row holds them all, so that the
-- list of partitions and their stamps always change together.
CREATE TABLE wallet.identity_sync_stamps (
    source        text PRIMARY KEY,
    topic         text,
    topic_id      uuid,
    cluster_id    text,
    -- The topic had no other partitions at this time.
    listed_at     timestamptz,
    -- By partition, the first at index 1: an end that the position has reached, and a time before
    -- that end was seen. Both are null for a partition that has reached none.
    end_offsets   bigint[] NOT NULL DEFAULT '{}',
    fresh_as_of   timestamptz[] NOT NULL DEFAULT '{}',
    -- Since when some partition has had no stamp.
    unknown_since timestamptz
);

INSERT INTO wallet.identity_sync_stamps (source) VALUES ('user'), ('company');

-- A stamp counts only while its position stands: a replay, or a restore of some tables, voids it.
CREATE VIEW wallet.identity_sync_freshness AS
SELECT stamps.source,
       (SELECT CASE WHEN bool_and(stored.topic IS NOT NULL) THEN min(stamp.fresh_as_of) END
        FROM unnest(stamps.end_offsets, stamps.fresh_as_of)
                 WITH ORDINALITY AS stamp (end_offset, fresh_as_of, number)
        LEFT JOIN wallet.identity_sync_positions stored
            ON stored.topic = stamps.topic AND stored.partition = stamp.number - 1
           AND stored.topic_id = stamps.topic_id AND stored.next_offset >= stamp.end_offset
        WHERE stamps.cluster_id = (SELECT cluster_id FROM wallet.identity_sync_lease)
       ) AS fresh_as_of
FROM wallet.identity_sync_stamps stamps;

COMMENT ON VIEW wallet.identity_sync_freshness IS
    'For user and for company events: the worker has passed all that Kafka had acknowledged by '
    'fresh_as_of, on this server''s clock. Null means that it is not known.';
