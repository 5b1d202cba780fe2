//! Counts a comparison's findings, and lists the first of them.

use serde::Serialize;

use super::comparison::Companies;
use super::judge::{Column, Finding, JudgedUser};
use crate::replica::{CompanyId, UserId};

/// How many users have each finding. Each user counts once, under the gravest finding.
#[derive(Default, Serialize)]
pub struct Tally {
    pub users: u64,
    pub ok: u64,
    pub missing: u64,
    pub behind: u64,
    pub different: u64,
    pub regressed: u64,
    pub ahead: u64,
    pub dead_lettered: u64,
    pub in_flight: u64,
    pub not_covered: u64,
    pub names_withheld: u64,
    /// Of `in_flight`, those whose source was over a minute from fresh.
    pub in_flight_overdue: u64,
    /// Users with a column that nothing covers, whichever finding they count under.
    #[serde(skip)]
    pub partly_covered: u64,
    /// Users with a column that no record could be compared with.
    #[serde(skip)]
    uncompared: u64,
    /// Users whose own columns were compared with a record or a dump's row.
    #[serde(skip)]
    pub compared: u64,
}

#[derive(Serialize)]
pub struct UserLine {
    user_id: UserId,
    kind: &'static str,
    field: Option<Column>,
}

#[derive(Serialize)]
pub struct CompanyLine {
    company_id: CompanyId,
    kind: &'static str,
    field: Option<Column>,
}

impl Tally {
    /// Counts a user. `are_late` says of each source whether it is over a minute from fresh.
    pub fn add(&mut self, user: &JudgedUser, are_late: [bool; 2]) {
        self.users += 1;
        *match user.finding() {
            Finding::Ok => &mut self.ok,
            Finding::NotCovered => &mut self.not_covered,
            Finding::NameWithheld => &mut self.names_withheld,
            Finding::InFlight => &mut self.in_flight,
            Finding::DeadLettered => &mut self.dead_lettered,
            Finding::Ahead(_) => &mut self.ahead,
            Finding::Behind(_) => &mut self.behind,
            Finding::Different(_) => &mut self.different,
            Finding::Missing => &mut self.missing,
            Finding::Regressed(_) => &mut self.regressed,
        } += 1;
        let findings = user.findings();
        let mut waits = std::iter::zip(findings, are_late);
        self.in_flight_overdue += u64::from(
            user.finding() == Finding::InFlight
                && waits.any(|(finding, is_late)| finding == Finding::InFlight && is_late),
        );
        let is_uncompared = |finding: &Finding| {
            matches!(finding, Finding::NotCovered | Finding::InFlight | Finding::Ahead(_))
        };
        self.compared += u64::from(!is_uncompared(&user.own) && user.judgement.highest().is_some());
        self.partly_covered += u64::from(findings.contains(&Finding::NotCovered));
        self.uncompared += u64::from(findings.iter().any(is_uncompared));
    }

    pub fn drift(&self) -> u64 {
        self.missing + self.behind + self.different + self.dead_lettered
    }

    /// Whether `--strict` fails on some user of whom nothing is known to be wrong.
    pub fn has_unproven(&self) -> bool {
        self.partly_covered + self.ahead + self.regressed + self.in_flight_overdue > 0
    }

    /// The share of users whose every column could be compared, rounded down to six places so that
    /// 1 means all.
    pub fn compared_ratio(&self) -> f64 {
        if self.compared == 0 {
            return 0.0;
        }
        ((self.users - self.uncompared) * 1_000_000 / self.users) as f64 / 1e6
    }

    /// Each count under its name in the report.
    pub fn by_finding(&self) -> [(&'static str, u64); 10] {
        [
            ("ok", self.ok),
            ("missing", self.missing),
            ("behind", self.behind),
            ("different", self.different),
            ("regressed", self.regressed),
            ("ahead", self.ahead),
            ("dead_lettered", self.dead_lettered),
            ("in_flight", self.in_flight),
            ("not_covered", self.not_covered),
            ("names_withheld", self.names_withheld),
        ]
    }
}

impl UserLine {
    pub fn of(user: &JudgedUser) -> UserLine {
        let finding = user.finding();
        UserLine { user_id: user.id, kind: finding.label(), field: finding.column() }
    }
}

/// The companies whose own finding is of the wanted kind.
pub fn companies_with(
    companies: &Companies,
    is_wanted: impl Fn(Finding) -> bool,
) -> impl Iterator<Item = CompanyLine> {
    companies.0.iter().filter(move |(_, company)| is_wanted(company.finding)).map(
        |(id, company)| {
            let finding = company.finding;
            CompanyLine { company_id: *id, kind: finding.label(), field: finding.column() }
        },
    )
}
