//! What identity publishes, on a bad day: repeats, stragglers and rubbish among the real changes.

use fastrand::Rng;

use crate::support::events::{self, Body, Event, Id, Source};

const COMPANIES: usize = 1_500;

pub struct History {
    pub events: Vec<Event>,
    rng: Rng,
    users: Vec<User>,
    companies: Vec<Company>,
}

struct User {
    id: Id,
    version: i64,
    agency: Option<Id>,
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
        history.events = vec![history.register()];
        history
    }

    /// A burst without invalid records leaves partitions with the `kafka` fetcher.
    pub fn extend(&mut self, count: usize, with_invalid: bool) {
        for _ in 0..count {
            let event = match self.rng.u32(..1000) {
                ..250 => self.register(),
                250..600 => self.change_name(),
                600..780 => self.change_agency(),
                780..795 => self.rename_company(),
                795..885 => self.earlier().clone(),
                885..975 => self.straggler(),
                975..985 => self.reused_message_id(),
                997.. if with_invalid => self.invalid(),
                985.. => self.irrelevant(),
            };
            self.events.push(event);
        }
    }

    fn register(&mut self) -> Event {
        let user = User { id: self.rng.u128(1..), version: 0, agency: self.any_agency() };
        self.users.push(user);
        self.next_snapshot(self.users.len() - 1)
    }

    fn change_name(&mut self) -> Event {
        let user = lately(&mut self.rng, self.users.len());
        self.next_snapshot(user)
    }

    fn change_agency(&mut self) -> Event {
        let user = lately(&mut self.rng, self.users.len());
        self.users[user].agency = self.any_agency();
        self.next_snapshot(user)
    }

    /// No two events share a name, so a row tells which one wrote it.
    fn next_snapshot(&mut self, user: usize) -> Event {
        let (user, number) = (&mut self.users[user], self.events.len());
        user.version += 1;
        let name = format!("Орлова-{number} Вера Ильинична");
        events::user(user.id, user.version).named(&name).agency(user.agency)
    }

    fn rename_company(&mut self) -> Event {
        let company = &mut self.companies[self.rng.usize(..COMPANIES)];
        company.version += 1;
        events::company(company.id, company.version, &format!("Агентство {}", self.events.len()))
    }

    /// An earlier version with other contents, under a new message id: only a guard stops it.
    fn straggler(&mut self) -> Event {
        let agency = self.any_agency();
        match *self.earlier() {
            Event { id, body: Body::User { version, .. }, .. } => {
                events::user(id, version).named("Опоздавшая Запись").agency(agency)
            }
            Event { id, body: Body::Company { version, .. }, .. } => {
                events::company(id, version, "Опоздавшее агентство")
            }
            _ => self.irrelevant(),
        }
    }

    /// An earlier message id on a version that would win: only the inbox stops it.
    fn reused_message_id(&mut self) -> Event {
        let mut event = self.earlier().clone();
        if let Body::User { version, .. } | Body::Company { version, .. } = &mut event.body {
            *version += 1_000;
        }
        event
    }

    fn irrelevant(&mut self) -> Event {
        let user = self.users[lately(&mut self.rng, self.users.len())].id;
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

    fn earlier(&mut self) -> &Event {
        &self.events[lately(&mut self.rng, self.events.len())]
    }

    fn any_agency(&mut self) -> Option<Id> {
        (self.rng.u8(..5) > 0).then(|| self.companies[self.rng.usize(..COMPANIES)].id)
    }
}

/// An index below `count`, half the time one of the last few, so that a batch meets itself.
fn lately(rng: &mut Rng, count: usize) -> usize {
    let oldest = if rng.bool() { count.saturating_sub(200) } else { 0 };
    rng.usize(oldest..count)
}
