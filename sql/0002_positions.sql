ALTER TABLE wallet.identity_sync_positions
    -- The leader epoch of the last record applied, by which a truncated log is noticed. An older
    -- release moves next_offset alone, so the epoch belongs to the position in epoch_offset.
    ADD COLUMN leader_epoch        integer,
    ADD COLUMN epoch_offset        bigint,
    -- Why the record at blocked_offset cannot be applied. It is current while that is next_offset.
    ADD COLUMN blocked_offset      bigint,
    ADD COLUMN blocked_reason      text,
    -- Offsets of records that `resync --accept-latest` overruled, in the topic with this id.
    -- They count as stale in every replay.
    ADD COLUMN superseded_offsets  bigint[] NOT NULL DEFAULT '{}',
    ADD COLUMN superseded_topic_id uuid;
