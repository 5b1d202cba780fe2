-- The marks of `import` share this table, so that the worker's role needs no new grant.
COMMENT ON TABLE wallet.identity_sync_inbox IS
    'Message ids already processed, as wallet-identity-users:{MessageId}, pruned after 7 days. '
    'Also each version that a dump held, as import:{user|company}:{id}:{version}; '
    'its processed_at is infinity, so that it is never pruned.';

-- A table that the wallet filled knows company names whose events have expired. Remember them, so
-- that `verify` and `resync` have something to hold each agent to. Where a company's agents
-- disagree, take the highest version, and then the name that most of them carry.
INSERT INTO wallet.identity_sync_companies (company_id, name, version, updated_at)
SELECT * FROM (
    SELECT DISTINCT ON (company_id)
           company_id, company_name, identity_company_version,
           coalesce(max(updated_at), now()) AS updated_at
    FROM wallet.user_display_replicas agent
    WHERE company_id IS NOT NULL AND identity_company_version IS NOT NULL
      AND length(company_name) <= 256
      AND NOT EXISTS (SELECT FROM wallet.identity_sync_companies WHERE company_id = agent.company_id)
    GROUP BY company_id, identity_company_version, company_name
    ORDER BY company_id, identity_company_version DESC, count(*) DESC, company_name
) newest
-- This sort ends the scan before the first insert, so that no worker waits for a row during it.
ORDER BY updated_at
-- Workers run meanwhile. What one of them has remembered since is at least as new.
ON CONFLICT (company_id) DO NOTHING;
