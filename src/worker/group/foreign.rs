//! Tells the members of the group that write to this database from those that do not.

use crate::kafka::{self, CLIENT_ID, GroupMember};
use crate::postgres::Overview;
use crate::postgres::instance::Instance;

/// The members whose partitions do not reach this database.
pub struct ForeignMembers {
    pub names: Vec<String>,
    keep_newcomers_out: bool,
}

/// The name under which an instance joins, by which the others find it among the recorded ones.
pub fn client_id(instance: &Instance) -> String {
    let (short_id, ..) = instance.id.as_fields();
    format!("{CLIENT_ID}-{short_id:08x}")
}

impl ForeignMembers {
    /// The overview must have been read after the members were listed.
    pub fn among(members: &[GroupMember], overview: Option<&Overview>) -> ForeignMembers {
        let ours =
            Vec::from_iter(overview.into_iter().flat_map(Overview::recently_seen).map(client_id));
        let foreign = Vec::from_iter(members.iter().filter(|it| !ours.contains(&it.client_id)));
        // A first start would commit the offsets of the consumer that it replaces. A copy of another
        // worker's settings would take that one's partitions, whatever its own database holds.
        let is_first_start = overview.is_none_or(|overview| overview.positions.is_empty());
        let is_in_the_way =
            |it: &&GroupMember| is_first_start || it.client_id.starts_with(CLIENT_ID);
        ForeignMembers {
            keep_newcomers_out: foreign.iter().any(is_in_the_way),
            names: foreign.iter().map(ToString::to_string).collect(),
        }
    }

    /// Fails if an instance must not join the group beside them.
    pub fn admit_newcomer(&self, group: &str) -> Result<(), kafka::Error> {
        if self.keep_newcomers_out {
            let (group, members) = (group.to_owned(), self.names.clone());
            return Err(kafka::Error::ForeignMembers { group, members });
        }
        Ok(())
    }
}
