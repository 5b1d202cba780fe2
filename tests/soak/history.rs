//! What identity publishes: real changes, with repeated, late and invalid records among them.

use fastrand::Rng;
use serde_json::json;

use crate::support::events::{self, Body, Event, Id, Source, guid};

const COMPANIES: usize = 500;
const WINNING_VERSION: i64 = 1_000_000;

pub struct History {
    pub events: Vec<Event>,
    rng: Rng,
    users: Vec<User>,
    companies: Vec<Company>,
}

struct User {
    id: Id,
    version: i64,
    company: Option<Id>,
}

struct Company {
    id: Id,
    /// 0 until it is announced, which may be long after its agents are.
    version: i64,
}

impl History {
    pub fn new(mut rng: Rng) -> History {
        let companies = (0..COMPANIES).map(|_| Company { id: rng.u128(1..), version: 0 }).collect();
        let mut history = History { events: Vec::new(), rng, users: Vec::new(), companies };
        // Every other kind of event needs something to refer to.
        history.events = (0..200).map(|_| history.register()).collect();
        history
    }

    /// Adds that many events, and returns them.
    pub fn burst(&mut self, count: usize, with_headers: bool) -> &[Event] {
        // Bursts without invalid records leave partitions with the `kafka` fetcher.
        let (first, with_invalid) = (self.events.len(), self.rng.u8(..3) == 0);
        let headers_at = with_headers.then(|| first + self.rng.usize(..count - 1));
        for _ in 0..count {
            let event = match self.rng.u32(..1000) {
                _ if Some(self.events.len()) == headers_at => self.typed_by_header(),
                _ if Some(self.events.len() - 1) == headers_at => {
                    self.change_name().header("ContractVersion", "1")
                }
                ..250 => self.register(),
                250..600 => self.change_name(),
                600..780 => self.change_company(),
                780..795 => self.rename_company(),
                795..885 => self.redelivery(),
                885..975 => self.late_version(),
                975..985 => self.reused_message_id(),
                997.. if with_invalid => self.invalid(),
                985.. => self.irrelevant(),
            };
            self.events.push(event);
        }
        &self.events[first..]
    }

    /// Users whom no other event is about, so they may be published at any point. The caller adds
    /// them to `events` once they are.
    pub fn newcomers(&mut self, count: usize) -> Vec<Event> {
        (0..count).map(|_| events::user(self.rng.u128(1..), 1)).collect()
    }

    /// For an aborted transaction: any of them would freeze a row at a wrong name.
    pub fn never_to_apply(&mut self, count: usize) -> Vec<Event> {
        (0..count)
            .map(|_| events::user(self.any_user(), WINNING_VERSION).named("Отменённая Запись"))
            .collect()
    }

    /// Whoever misses its header takes it for an upsert that erases the name.
    fn typed_by_header(&mut self) -> Event {
        let user = self.any_user();
        let body = json!({"UserId": guid(user), "Version": WINNING_VERSION, "Name": null});
        events::raw(Source::User, user, body.to_string())
            .header("EventType", "pin.identity.user-blocked")
    }

    fn register(&mut self) -> Event {
        let user = User { id: self.rng.u128(1..), version: 0, company: self.any_company() };
        self.users.push(user);
        self.next_snapshot(self.users.len() - 1)
    }

    fn change_name(&mut self) -> Event {
        let user = often_recent(&mut self.rng, self.users.len());
        self.next_snapshot(user)
    }

    fn change_company(&mut self) -> Event {
        let user = often_recent(&mut self.rng, self.users.len());
        self.users[user].company = self.any_company();
        self.next_snapshot(user)
    }

    /// No two events share a name, so a row tells which one wrote it.
    fn next_snapshot(&mut self, user: usize) -> Event {
        let (user, number) = (&mut self.users[user], self.events.len());
        user.version += 1;
        let name = format!("Орлова-{number} Вера Ильинична");
        events::user(user.id, user.version).named(&name).agency(user.company)
    }

    fn rename_company(&mut self) -> Event {
        let company = &mut self.companies[self.rng.usize(..COMPANIES)];
        company.version += 1;
        events::company(company.id, company.version, &format!("Агентство {}", self.events.len()))
    }

    /// An earlier version with other contents, under a new message id: only a guard stops it.
    fn late_version(&mut self) -> Event {
        let company = self.any_company();
        match *self.earlier() {
            Event { id, body: Body::User { version, .. }, .. } => {
                events::user(id, version).named("Опоздавшая Запись").agency(company)
            }
            Event { id, body: Body::Company { version, .. }, .. } => {
                events::company(id, version, "Опоздавшее агентство")
            }
            _ => self.irrelevant(),
        }
    }

    /// An earlier message id on a version that would win: only the inbox stops it.
    fn reused_message_id(&mut self) -> Event {
        let mut event = self.redelivery();
        if let Body::User { version, .. } | Body::Company { version, .. } = &mut event.body {
            *version += 1_000;
        }
        event
    }

    fn irrelevant(&mut self) -> Event {
        let user = self.any_user();
        match self.rng.bool() {
            true => events::other(Source::User, user, "pin.identity.user-blocked"),
            false => events::tombstone(Source::User, user),
        }
    }

    fn invalid(&mut self) -> Event {
        let (source, id) = (Source::BOTH[self.rng.usize(..2)], self.rng.u128(1..));
        match self.rng.u8(..3) {
            0 => events::invalid(source, id),
            1 => events::raw(source, id, format!(r#"{{"UserId":"{id}"#)),
            _ => events::raw(source, id, *b"\xff\xfe not UTF-8"),
        }
    }

    fn redelivery(&mut self) -> Event {
        match self.earlier() {
            // Each change of headers costs a run of kcat.
            event if event.headers.is_empty() => event.clone(),
            _ => self.irrelevant(),
        }
    }

    fn earlier(&mut self) -> &Event {
        &self.events[often_recent(&mut self.rng, self.events.len())]
    }

    fn any_user(&mut self) -> Id {
        self.users[often_recent(&mut self.rng, self.users.len())].id
    }

    fn any_company(&mut self) -> Option<Id> {
        (self.rng.u8(..5) > 0).then(|| self.companies[self.rng.usize(..COMPANIES)].id)
    }
}

/// An index below `count`, half the time one of the last few, so that a batch has repeated keys.
fn often_recent(rng: &mut Rng, count: usize) -> usize {
    let oldest = if rng.bool() { count.saturating_sub(200) } else { 0 };
    rng.usize(oldest..count)
}
