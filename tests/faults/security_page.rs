//! The rights that docs/security.md lists, read from the page so that it cannot drift.

use crate::support::world::World;

const PAGE: &str = include_str!("../../docs/security.md");

pub struct Acl<'a> {
    pub operation: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub is_for_run: bool,
}

/// On the world's own topics and group.
pub fn acls<'a>(world: &'a World) -> Vec<Acl<'a>> {
    let acl = |line: &'a str| {
        let cells: Vec<&str> = line.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
        let ["", operation, resource @ ("topic" | "group"), name, needed_by, ""] = cells[..] else {
            return None;
        };
        let name = match name {
            "pin.identity.users.v1" => &world.users,
            "pin.identity.companies.v1" => &world.companies,
            "wallet-identity-users.dlq" => &world.dlq,
            "wallet-identity-users" => &world.group,
            other => panic!("{other} is none of the worker's names"),
        };
        Some(Acl { operation, resource, name, is_for_run: needed_by == "run" })
    };
    PAGE.lines().filter_map(acl).collect()
}

/// The statements that make the worker's role.
pub fn create_role(role: &str) -> String {
    sql_block(0).replace("wallet_identity_sync", role)
}

/// The statements that make the role for `verify`, `status` and `explain`.
pub fn create_read_only_role(role: &str) -> String {
    sql_block(1).replace("wallet_identity_audit", role)
}

fn sql_block(index: usize) -> &'static str {
    PAGE.split("```sql").nth(index + 1).unwrap().split_once("```").unwrap().0
}
