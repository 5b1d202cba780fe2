//! What is true of each user and company, and the records that say so, faults included.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use fastrand::Rng;
use serde_json::json;
use uuid::Uuid;

use super::{Key, Record, State};

pub const ABSURD: i64 = 1_000_000;
const PLACEHOLDER: &str = "Deleted";

/// What may go wrong with a key. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Luck {
    /// Its records may be late, and may be delivered twice.
    Healthy,
    /// They may be invalid, or reuse a message id.
    Lossy,
    /// Someone edits its row.
    Tampered,
    /// They may have an absurd version.
    Absurd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Upsert,
    Block,
    /// It has a valid version, as a block event has that is taken for an upsert.
    Invalid,
    /// Only its Kafka key says whom it is about.
    Unreadable,
    WithoutId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sent {
    pub key: Key,
    pub state: State,
    pub form: Form,
    pub message: Option<u64>,
}

/// One user or company, as identity has it.
pub struct Subject {
    key: Key,
    pub luck: Luck,
    /// Each state that it has had. The last is the present one.
    pub past: Vec<State>,
    pub is_purged: bool,
    /// A loss was dismissed with a dump that left this purged user out, who had no row and no note.
    pub is_forgotten: bool,
    pub sent: Vec<Sent>,
    /// A record that is held up, to be sent after later ones.
    pub delayed: Option<Sent>,
    /// The versions that were sent at once, valid, and under a new message id.
    pub prompt: BTreeSet<i64>,
}

impl Subject {
    pub fn new(key: Key, luck: Luck) -> Subject {
        let (past, sent, delayed, prompt) = Default::default();
        Subject { key, luck, past, is_purged: false, is_forgotten: false, sent, delayed, prompt }
    }

    pub fn truth(&self) -> &State {
        self.past.last().unwrap()
    }

    /// Whether a name is somebody's, and not what a purge leaves.
    pub fn is_personal(name: &str) -> bool {
        !["", PLACEHOLDER].contains(&name)
    }

    /// The record, if any, that identity sends in the next step of a history.
    pub fn act(&mut self, rng: &mut Rng, companies: &[Key]) -> Option<Sent> {
        let sent = match rng.u8(..10) {
            _ if self.past.is_empty() => self.change(rng, companies),
            0..5 => self.change(rng, companies),
            5 => rng.choice(&self.sent).cloned(),
            6 | 7 => self.delayed.take(),
            _ => None,
        };
        self.sent.extend(sent.clone());
        sent
    }

    /// The present state once more, under a new message id.
    pub fn republish(&mut self, rng: &mut Rng) -> Sent {
        let (state, message) = (self.truth().clone(), Some(rng.u64(..)));
        let sent = Sent { key: self.key, state, form: Form::Upsert, message };
        self.sent.push(sent.clone());
        sent
    }

    fn change(&mut self, rng: &mut Rng, companies: &[Key]) -> Option<Sent> {
        let mut form = self.advance(rng, companies);
        let (mut state, mut message) = (self.truth().clone(), Some(rng.u64(..)));
        let mut is_prompt = form == Form::Upsert;
        match rng.u8(..20) {
            0 | 1 => message = None,
            fault @ 2..10 if self.luck >= Luck::Lossy => {
                is_prompt = false;
                match fault {
                    2 | 3 => form = Form::Invalid,
                    4 | 5 => form = Form::Unreadable,
                    6 => form = Form::WithoutId,
                    _ => message = self.sent.last().and_then(|it| it.message),
                }
            }
            _ => {}
        }
        if self.luck == Luck::Absurd && rng.u8(..5) == 0 {
            state.version += ABSURD;
        }
        let sent = Sent { key: self.key, state, form, message };
        if !self.sent.is_empty() && self.delayed.is_none() && rng.u8(..6) == 0 {
            self.delayed = Some(sent);
            return None;
        }
        self.prompt.extend(is_prompt.then_some(sent.state.version));
        Some(sent)
    }

    /// Makes the next version, and returns the form of the event that announces it.
    fn advance(&mut self, rng: &mut Rng, companies: &[Key]) -> Form {
        let mut state = self.past.last().cloned().unwrap_or_default();
        state.version += 1;
        let (is_user, is_new, mut form) =
            (!self.key.is_company(), self.past.is_empty(), Form::Upsert);
        match rng.u8(..8) {
            0 if !is_new => form = Form::Block,
            1 | 2 if is_user && !is_new && !self.is_purged => {
                self.is_purged = true;
                state.name = if rng.bool() { String::new() } else { PLACEHOLDER.into() };
            }
            // A new user who only joins an agency is registered lazily, with no name.
            roll if is_user && (roll < 5 || self.is_purged) => {
                state.agency = companies.get(rng.usize(..=companies.len())).copied();
            }
            _ => state.name = format!("N{}", state.version),
        }
        self.past.push(state);
        form
    }
}

impl Sent {
    pub fn record(&self, time: Option<DateTime<Utc>>) -> Record {
        let Sent { key, state: State { version, name, agency }, form, message } = self;
        let (id_field, mut body) = match key.is_company() {
            true => ("CompanyId", json!({"Name": name})),
            false => {
                ("UserId", json!({"Name": {"LastName": name}, "CompanyId": agency.map(Key::id)}))
            }
        };
        let id = if *form == Form::WithoutId { Uuid::nil() } else { key.id() };
        body[id_field] = json!(id);
        body["Version"] = json!(version);
        body["MessageId"] = json!(message.map(|number| format!("m{number}")));
        body["OccurredAt"] = json!(time);
        match form {
            Form::Block => body["EventType"] = json!("Blocked"),
            Form::Invalid => body["Name"] = json!(7),
            Form::Unreadable => body = json!("{ not JSON"),
            Form::Upsert | Form::WithoutId => {}
        }
        Record { kafka_key: id, value: body.to_string() }
    }
}
