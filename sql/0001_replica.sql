-- The replica. The wallet service may have made and filled it already.
CREATE TABLE IF NOT EXISTS wallet.user_display_replicas (
    user_id                  uuid PRIMARY KEY,
    display_name             varchar(384) NOT NULL,
    company_id               uuid,
    company_name             varchar(256),
    identity_user_version    bigint,
    identity_company_version bigint,
    created_at               timestamptz NOT NULL,
    updated_at               timestamptz NOT NULL
);

CREATE INDEX IF NOT EXISTS ix_user_display_replicas_company
    ON wallet.user_display_replicas (company_id)
    WHERE company_id IS NOT NULL;

-- Finds the name for a joining agent in one step. Without it each join reads the whole
-- agency, and a first load is quadratic.
CREATE INDEX IF NOT EXISTS ix_user_display_replicas_named
    ON wallet.user_display_replicas (company_id, identity_company_version DESC NULLS LAST)
    WHERE company_name IS NOT NULL;

-- Message ids already processed, as 'wallet-identity-users:{MessageId}'.
CREATE TABLE wallet.identity_sync_inbox (
    key          text COLLATE "C" PRIMARY KEY,
    processed_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ix_identity_sync_inbox_processed_at ON wallet.identity_sync_inbox (processed_at);

-- How far each partition has been applied. It moves in the same transaction as the effects.
CREATE TABLE wallet.identity_sync_positions (
    topic       text NOT NULL,
    partition   integer NOT NULL,
    -- Tells a topic from a later one of the same name.
    topic_id    uuid NOT NULL,
    next_offset bigint NOT NULL,
    -- The partition's end at first start: agents below it take remembered company names.
    backlog_end bigint NOT NULL,
    updated_at  timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (topic, partition)
);

-- Each company's newest name, whether or not it has agents.
CREATE TABLE wallet.identity_sync_companies (
    company_id uuid PRIMARY KEY,
    name       varchar(256) NOT NULL,
    version    bigint NOT NULL,
    updated_at timestamptz NOT NULL DEFAULT now()
);
