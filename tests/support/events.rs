//! Identity's events, as a test writes them: `user(1, 3).named("Ли Анна").agency(7)`.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use uuid::Uuid;

pub const USERS_TOPIC: &str = "pin.identity.users.v1";
pub const COMPANIES_TOPIC: &str = "pin.identity.companies.v1";

/// In every user event. The worker must never store or print them.
pub const PHONE: &str = "+70005550199";
pub const EMAIL: &str = "holder@example.test";

/// A GUID as a number, so that a test can say "user 1".
pub type Id = u128;

pub fn guid(id: Id) -> String {
    Uuid::from_u128(id).to_string()
}

#[derive(Clone, Debug)]
pub struct Event {
    pub source: Source,
    /// The user or the company, and the record's key.
    pub id: Id,
    /// New for each event, so a clone is a redelivery. It travels in the body.
    pub message_id: Option<String>,
    pub headers: Vec<(String, String)>,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    User,
    Company,
}

#[derive(Clone, Debug)]
pub enum Body {
    User {
        version: i64,
        name: String,
        company: Option<Id>,
    },
    Company {
        version: i64,
        name: String,
    },
    /// An event of this type, which is not an upsert.
    Other(String),
    /// An upsert without its `Name`.
    Invalid,
    Tombstone,
    /// A value sent as it is.
    Raw(Vec<u8>),
}

/// A user snapshot, named `User {id} v{version}`, with no company.
pub fn user(id: Id, version: i64) -> Event {
    let name = format!("User {id} v{version}");
    event(Source::User, id, Body::User { version, name, company: None })
}

/// A new user for each number. The id is one more, since all zeros is not a valid id.
pub fn users(numbers: Range<Id>) -> Vec<Event> {
    numbers.map(|number| user(number + 1, 1)).collect()
}

/// A user's first snapshot, with an unread field of this many bytes.
pub fn padded_user(id: Id, bytes: usize) -> Event {
    let mut value: Value = serde_json::from_slice(&user(id, 1).value().unwrap()).unwrap();
    value["Photo"] = "x".repeat(bytes).into();
    raw(Source::User, id, value.to_string())
}

pub fn company(id: Id, version: i64, name: &str) -> Event {
    event(Source::Company, id, Body::Company { version, name: name.into() })
}

pub fn invalid(source: Source, id: Id) -> Event {
    event(source, id, Body::Invalid)
}

pub fn other(source: Source, id: Id, event_type: &str) -> Event {
    event(source, id, Body::Other(event_type.into()))
}

pub fn tombstone(source: Source, id: Id) -> Event {
    event(source, id, Body::Tombstone)
}

pub fn raw(source: Source, id: Id, value: impl Into<Vec<u8>>) -> Event {
    event(source, id, Body::Raw(value.into()))
}

fn event(source: Source, id: Id, body: Body) -> Event {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let message_id = Uuid::from_u64_pair(0xe << 60, COUNT.fetch_add(1, Ordering::Relaxed));
    Event { source, id, message_id: Some(message_id.to_string()), headers: Vec::new(), body }
}

impl Event {
    /// Takes a user's display name: last, first and middle, with one space between them.
    pub fn named(mut self, display_name: &str) -> Event {
        let Body::User { name, .. } = &mut self.body else { panic!("not a user") };
        *name = display_name.into();
        self
    }

    pub fn agency(mut self, id: impl Into<Option<Id>>) -> Event {
        let Body::User { company, .. } = &mut self.body else { panic!("not a user") };
        *company = id.into();
        self
    }

    pub fn message(self, id: &str) -> Event {
        Event { message_id: Some(id.into()), ..self }
    }

    pub fn without_message_id(self) -> Event {
        Event { message_id: None, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Event {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn key(&self) -> String {
        guid(self.id)
    }

    /// The record's value; `None` for a tombstone.
    pub fn value(&self) -> Option<Vec<u8>> {
        let mut fields = match &self.body {
            Body::Tombstone => return None,
            Body::Raw(value) => return Some(value.clone()),
            Body::Invalid => json!({"Version": 1}),
            Body::Other(event_type) => json!({"EventType": event_type}),
            Body::Company { version, name } => json!({"Version": version, "Name": name}),
            Body::User { version, name, company } => json!({
                "Version": version, "Name": full_name(name), "CompanyId": company.map(guid),
                "Phone": PHONE, "Email": EMAIL, "Type": "Agent", "Status": "Active",
            }),
        };
        if !matches!(self.body, Body::Other(_)) {
            fields["EventType"] = format!("pin.identity.{}-upserted", self.source.label()).into();
        }
        fields[self.source.id_field()] = self.key().into();
        fields["MessageId"] = self.message_id.clone().into();
        Some(fields.to_string().into_bytes())
    }

    /// The event as a line of a record file, from the topic's default name.
    pub fn line(&self) -> Value {
        let headers: Vec<_> = self.headers.iter().flat_map(|(name, value)| [name, value]).collect();
        let payload = self.value().map(|value| String::from_utf8(value).unwrap());
        let topic = self.source.default_topic();
        json!({"topic": topic, "key": self.key(), "headers": headers, "payload": payload})
    }
}

impl Source {
    pub const BOTH: [Source; 2] = [Source::User, Source::Company];

    /// As logs and metrics spell it.
    pub fn label(self) -> &'static str {
        match self {
            Source::User => "user",
            Source::Company => "company",
        }
    }

    pub fn default_topic(self) -> &'static str {
        match self {
            Source::User => USERS_TOPIC,
            Source::Company => COMPANIES_TOPIC,
        }
    }

    fn id_field(self) -> &'static str {
        match self {
            Source::User => "UserId",
            Source::Company => "CompanyId",
        }
    }
}

fn full_name(display_name: &str) -> Value {
    let mut parts = display_name.splitn(3, ' ');
    json!({"LastName": parts.next(), "FirstName": parts.next(), "MiddleName": parts.next()})
}

/// What `decode` and `apply` read.
pub fn record_file<'a>(events: impl IntoIterator<Item = &'a Event>) -> String {
    events.into_iter().map(|event| format!("{}\n", event.line())).collect()
}
