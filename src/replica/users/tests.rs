use uuid::Uuid;

use super::*;
use crate::replica::Outcome::{Stale, Upserted};
use crate::replica::{CompanyNames, DisplayName};

const SIBLINGS: Rules = Rules::Consume(CompanyNames::Siblings);
const REMEMBER: Rules = Rules::Consume(CompanyNames::Remember);
const COMPANY: CompanyId = CompanyId(Uuid::max());

fn id(number: u128) -> UserId {
    UserId(Uuid::from_u128(number))
}

fn user(number: u128, version: i64, company: Option<CompanyId>) -> UserSnapshot {
    let display_name = DisplayName::new(format!("v{version}"));
    UserSnapshot { id: id(number), display_name, company, version: Version(version) }
}

fn name(version: i64) -> Option<CompanyName> {
    Some(CompanyName { guard: Some(Version(version)), name: format!("name {version}").into() })
}

/// User 1, an agent whose row has the company's name at version 5.
fn stored(guard: Option<i64>) -> HashMap<UserId, Row> {
    let company =
        Company { id: Some(COMPANY), name: Some("name 5".into()), guard: Some(Version(5)) };
    let row = Row { display_name: DisplayName::new("old"), guard: guard.map(Version), company };
    HashMap::from([(id(1), row)])
}

fn run(
    snapshots: &[UserSnapshot],
    stored: &HashMap<UserId, Row>,
    known: KnownNames,
    rules: Rules,
) -> UserPlan {
    let snapshots: Vec<_> = snapshots.iter().collect();
    let movers = lookup(&snapshots, stored).movers;
    plan(&snapshots, stored, &movers, &HashMap::from([(COMPANY, known)]), rules)
}

fn company_name(plan: &UserPlan, user: u128) -> Option<CompanyName> {
    plan.writes[&id(user)].row.company.known_name()
}

#[test]
fn only_a_higher_version_applies_and_a_null_guard_is_the_oldest() {
    let snapshots = [2, 3, 3, 1].map(|version| user(1, version, None));
    let outcomes =
        |guard| run(&snapshots, &stored(guard), KnownNames::default(), SIBLINGS).outcomes;
    assert_eq!(outcomes(Some(2)), [Stale, Upserted, Stale, Stale]);
    assert_eq!(outcomes(None), [Upserted, Upserted, Stale, Stale]);
}

#[test]
fn a_repair_corrects_a_row_at_its_own_version_once() {
    let snapshots = [user(1, 2, Some(COMPANY)), user(1, 2, Some(COMPANY))];
    let plan = run(&snapshots, &stored(Some(2)), KnownNames::default(), Rules::Repair);
    assert_eq!(plan.outcomes, [Upserted, Stale]);
}

#[test]
fn an_agent_who_stays_keeps_the_name_and_one_who_leaves_loses_it() {
    let known = || KnownNames { sibling: name(9), remembered: None };
    let after = |company| run(&[user(1, 2, company)], &stored(Some(1)), known(), SIBLINGS);
    assert_eq!(company_name(&after(Some(COMPANY)), 1), name(5));
    assert_eq!(after(None).writes[&id(1)].row.company, Company::default());
}

#[test]
fn a_remembered_name_is_withheld_under_siblings_and_given_under_remember() {
    let join = |rules| {
        let known = KnownNames { sibling: None, remembered: name(7) };
        let plan = run(&[user(2, 1, Some(COMPANY))], &HashMap::new(), known, rules);
        (company_name(&plan, 2), plan.names_withheld)
    };
    assert_eq!(join(SIBLINGS), (None, 1));
    assert_eq!(join(REMEMBER), (name(7), 0));
}

#[test]
fn a_name_passes_from_the_last_agent_only_to_one_who_joins_before_that_agent_leaves() {
    let (leaves, joins) = (user(1, 2, None), user(2, 1, Some(COMPANY)));
    let newcomer = |snapshots: [UserSnapshot; 2]| {
        company_name(&run(&snapshots, &stored(Some(1)), KnownNames::default(), SIBLINGS), 2)
    };
    assert_eq!(newcomer([joins.clone(), leaves.clone()]), name(5));
    assert_eq!(newcomer([leaves, joins]), None);
}
