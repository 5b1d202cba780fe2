//! Counts a comparison's findings, and lists the first of them.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::comparison::Companies;
use crate::replica::audit::{Column, Finding, JudgedUser};
use crate::replica::{CompanyId, SLA, UserId};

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
    /// Of `in_flight`, those that had waited for over a minute when the comparison began.
    pub in_flight_overdue: u64,
    /// Users with a column that nothing covers, whichever finding they count under.
    #[serde(skip)]
    pub partly_covered: u64,
    /// Users with a column that is not covered, or is in flight.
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
    pub fn add(&mut self, user: &JudgedUser, started_at: DateTime<Utc>) {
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
        self.in_flight_overdue += u64::from(is_overdue(user, started_at));
        self.compared += u64::from(
            !matches!(user.own, Finding::NotCovered | Finding::InFlight)
                && user.judgement.highest().is_some(),
        );
        self.partly_covered += u64::from(user.has(Finding::NotCovered));
        self.uncompared += u64::from(user.has(Finding::NotCovered) || user.has(Finding::InFlight));
    }

    pub fn drift(&self) -> u64 {
        self.missing
            + self.behind
            + self.different
            + self.regressed
            + self.ahead
            + self.dead_lettered
    }

    /// The share of users whose every column could be compared, rounded down to six places so that
    /// 1 means all.
    pub fn compared_ratio(&self) -> f64 {
        let millionths = ((self.users - self.uncompared) * 1_000_000).checked_div(self.users);
        millionths.map_or(1.0, |millionths| millionths as f64 / 1e6)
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

pub fn is_overdue(user: &JudgedUser, started_at: DateTime<Utc>) -> bool {
    user.finding() == Finding::InFlight
        && user.in_flight_since.is_some_and(|since| since + SLA < started_at)
}

impl UserLine {
    pub fn of(user: &JudgedUser) -> UserLine {
        let finding = user.finding();
        UserLine { user_id: user.id, kind: finding.label(), field: finding.column() }
    }
}

/// The companies whose remembered name has drifted.
pub fn drifted_companies(companies: &Companies) -> impl Iterator<Item = CompanyLine> {
    companies.0.iter().filter(|(_, company)| company.finding.is_drift()).map(|(id, company)| {
        let finding = company.finding;
        CompanyLine { company_id: *id, kind: finding.label(), field: finding.column() }
    })
}
