//! The two writes of a repair that applying an event cannot make.

use std::collections::BTreeMap;

use postgres::Client;
use postgres::types::Type;
use uuid::Uuid;

use crate::postgres::connect::Session;
use crate::postgres::write::transaction::Lock;
use crate::postgres::{Database, Error};
use crate::replica::audit::Settlement;
use crate::replica::{CompanySnapshot, Snapshot};

impl Database {
    /// Corrects remembered names, also at equal versions, and leaves their agents alone.
    pub fn remember_names(&self, companies: &[&CompanySnapshot]) -> Result<(), Error> {
        const REMEMBER: &str = "
            INSERT INTO wallet.identity_sync_companies AS old (company_id, name, version)
            SELECT * FROM unnest($1, $2, $3)
            ON CONFLICT (company_id) DO UPDATE
            SET name = excluded.name, version = excluded.version, updated_at = statement_timestamp()
            WHERE old.version <= excluded.version";
        let ids: Vec<_> = companies.iter().map(|company| company.id.0).collect();
        let names: Vec<_> = companies.iter().map(|company| company.name.as_str()).collect();
        let versions: Vec<_> = companies.iter().map(|company| company.version.0).collect();
        self.write(Lock::Exclusive, |Session { client, .. }| {
            client.execute_typed(
                REMEMBER,
                &[
                    (&ids, Type::UUID_ARRAY),
                    (&names, Type::TEXT_ARRAY),
                    (&versions, Type::INT8_ARRAY),
                ],
            )?;
            Ok(())
        })
    }

    /// Overrules the records that outrank each key's last one, and lowers its guard to that one's
    /// version. What is left to do is an ordinary repair.
    ///
    /// Fails with [`Error::PositionMoved`] if a replay has yet to pass those records: a running
    /// worker would not know of the ruling.
    pub fn lower_guards(
        &self,
        topic: &str,
        topic_id: Uuid,
        settlements: &[Settlement],
    ) -> Result<(), Error> {
        const SUPERSEDE: &str = "
            UPDATE wallet.identity_sync_positions
            SET superseded_topic_id = topic_id,
                superseded_offsets = ARRAY(
                    SELECT unnest($4)
                    UNION SELECT unnest(superseded_offsets) WHERE superseded_topic_id = topic_id
                    ORDER BY 1)
            WHERE topic = $1 AND partition = $2 AND topic_id = $3 AND next_offset > ALL ($4)";
        let mut overruled = BTreeMap::<i32, Vec<i64>>::new();
        for place in settlements.iter().flat_map(|settlement| &settlement.overruled) {
            overruled.entry(place.partition).or_default().push(place.offset);
        }
        self.write(Lock::Exclusive, |Session { client, .. }| {
            for (partition, offsets) in &overruled {
                let records = [
                    (&topic as _, Type::TEXT),
                    (partition as _, Type::INT4),
                    (&topic_id as _, Type::UUID),
                    (offsets as _, Type::INT8_ARRAY),
                ];
                if client.execute_typed(SUPERSEDE, &records)? == 0 {
                    return Err(Error::PositionMoved);
                }
            }
            settlements.iter().try_for_each(|settlement| lower(client, settlement))
        })
    }
}

fn lower(client: &mut Client, settlement: &Settlement) -> Result<(), Error> {
    const USER: &str = "
        UPDATE wallet.user_display_replicas
        SET identity_user_version = $2, updated_at = statement_timestamp()
        WHERE user_id = $1 AND identity_user_version > $2 AND identity_user_version <= $3";
    const COMPANY: &str = "
        WITH remembered AS (
            UPDATE wallet.identity_sync_companies
            SET name = $4, version = $2, updated_at = statement_timestamp()
            WHERE company_id = $1 AND version <= $3
        )
        UPDATE wallet.user_display_replicas
        SET company_name = $4, identity_company_version = $2, updated_at = statement_timestamp()
        WHERE company_id = $1 AND identity_company_version > $2 AND identity_company_version <= $3";
    let Settlement { snapshot, ceiling, .. } = settlement;
    let (key, version) = (snapshot.key(), snapshot.version().0);
    let mut parameters =
        vec![(&key as _, Type::UUID), (&version as _, Type::INT8), (&ceiling.0 as _, Type::INT8)];
    let statement = match snapshot {
        Snapshot::User(_) => USER,
        Snapshot::Company(company) => {
            parameters.push((&company.name as _, Type::TEXT));
            COMPANY
        }
    };
    client.execute_typed(statement, &parameters)?;
    Ok(())
}
