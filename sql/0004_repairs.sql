-- One note for each user or company that had a record which was passed without being applied.
-- A note holds no name. It stays after it has closed, so that a replay does not open it again.
CREATE TABLE wallet.identity_sync_notes (
    source         text NOT NULL,
    id             uuid NOT NULL,
    -- The note is open while the stored version is at or below this. A repair ends it with null.
    outdated_up_to bigint,
    reason         text NOT NULL,
    -- The rest describes the record. Its version is null if it could not be read.
    version        bigint,
    topic_id       uuid NOT NULL,
    partition      integer NOT NULL,
    record_offset  bigint NOT NULL,
    record_time    timestamptz NOT NULL,
    noted_at       timestamptz NOT NULL,
    PRIMARY KEY (source, id)
);

-- One note for each partition that lost something whose key is unknown: a record without an id,
-- or a gap in the offsets. It is open until a dump that began later has been imported.
CREATE TABLE wallet.identity_sync_partition_notes (
    source        text NOT NULL,
    partition     integer NOT NULL,
    reason        text NOT NULL,
    topic_id      uuid NOT NULL,
    record_offset bigint NOT NULL,
    record_time   timestamptz NOT NULL,
    noted_at      timestamptz NOT NULL DEFAULT statement_timestamp(),
    PRIMARY KEY (source, partition)
);

-- The keys that a repair has settled. Their records that are dated before as_of are stale.
CREATE TABLE wallet.identity_sync_settlements (
    source text NOT NULL,
    id     uuid NOT NULL,
    as_of  timestamptz NOT NULL,
    PRIMARY KEY (id, source)
);

-- The version that `import` last found in a dump for each key, and when that dump began, if the
-- operator said so.
CREATE TABLE wallet.identity_sync_imports (
    source     text NOT NULL,
    id         uuid NOT NULL,
    version    bigint NOT NULL,
    as_of      timestamptz,
    -- For a company: the updated_at that the import gave to agents which nobody else had written
    -- since as_of.
    renamed_at timestamptz,
    PRIMARY KEY (id, source)
);

-- When the newest dump of each source began that `import --as-of` loaded without a fault.
CREATE TABLE wallet.identity_sync_dumps (
    source text PRIMARY KEY,
    as_of  timestamptz NOT NULL
);

-- The records that an operator has skipped. A worker that fails on one again passes it again.
CREATE TABLE wallet.identity_sync_skips (
    topic         text NOT NULL,
    partition     integer NOT NULL,
    topic_id      uuid NOT NULL,
    record_offset bigint NOT NULL,
    -- After a truncation another record may have the same offset.
    key           uuid NOT NULL,
    version       bigint NOT NULL,
    skipped_at    timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (topic, partition, topic_id, record_offset, key, version)
);

ALTER TABLE wallet.identity_sync_positions
    -- Equals blocked_offset when the record there is itself at fault, so that `skip` may pass it.
    ADD COLUMN failed_offset bigint,
    -- When the blocked partition tries again.
    ADD COLUMN retry_at      timestamptz,
    -- Another topic of this name was read before, and may have held records that this one lacks.
    ADD COLUMN was_replaced  boolean NOT NULL DEFAULT false;
