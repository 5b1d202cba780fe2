//! The seeded users and agencies, their events, and the table that those should leave.

use std::collections::HashMap;

use fastrand::Rng;
use postgres::fallible_iterator::FallibleIterator;
use uuid::Uuid;

use crate::support::postgres::{Database, Row};

const SEED: u64 = 1;

/// The agency that holds 5% of the users.
pub const LARGE_AGENCY: usize = 0;

const LAST_NAMES: [&str; 8] =
    ["Иванова", "Смирнова", "Кузнецова", "Попова", "Васильева", "Ким", "Воскресенская", "Фёдорова"];
const FIRST_NAMES: [&str; 8] =
    ["Анна", "Мария", "Екатерина", "Ольга", "Наталья", "Александра", "Юлия", "Светлана"];
const MIDDLE_NAMES: [&str; 6] =
    ["Сергеевна", "Владимировна", "Ивановна", "Андреевна", "Дмитриевна", "Юрьевна"];

pub struct Workload {
    pub users: Vec<User>,
    pub agencies: Vec<Uuid>,
    index_of_user: HashMap<Uuid, usize>,
}

pub struct User {
    pub id: Uuid,
    pub agency: Option<usize>,
}

/// An upsert that names its type in its body, as it must for the `kafka` crate to pull it.
pub struct Event {
    pub key: Uuid,
    pub message_id: Uuid,
    pub value: String,
}

impl Workload {
    /// 80% of the users are agents, and there is an agency for every 50 users.
    pub fn new(count: usize) -> Workload {
        let mut rng = Rng::with_seed(SEED);
        let agencies: Vec<_> = (0..count / 50).map(|_| random_id(&mut rng)).collect();
        let user = |_| {
            let agency = match rng.u8(..100) {
                ..5 => Some(LARGE_AGENCY),
                5..80 => Some(rng.usize(1..agencies.len())),
                80.. => None,
            };
            User { id: random_id(&mut rng), agency }
        };
        let users: Vec<_> = (0..count).map(user).collect();
        let index_of_user = users.iter().map(|user| user.id).zip(0..).collect();
        Workload { users, agencies, index_of_user }
    }

    pub fn user_events(&self, version: i64) -> impl Iterator<Item = Event> {
        (0..self.users.len()).map(move |user| self.user_event(user, version))
    }

    pub fn company_events(&self) -> impl Iterator<Item = Event> {
        (0..self.agencies.len()).map(|agency| self.company_event(agency, 1))
    }

    /// About 600 bytes, most of them in fields that the worker does not read.
    pub fn user_event(&self, user: usize, version: i64) -> Event {
        let User { id, agency } = self.users[user];
        let mut rng = snapshot_rng(id, version);
        let [last, first, middle] = name(&mut rng);
        let (message_id, phone) = (random_id(&mut rng), rng.u32(1_000_000..10_000_000));
        let company =
            agency.map_or("null".into(), |agency| format!(r#""{}""#, self.agencies[agency]));
        let kind = if agency.is_some() { "Agent" } else { "Partner" };
        let value = format!(
            "{{\"MessageId\":\"{message_id}\",\"EventType\":\"pin.identity.user-upserted\",\
             \"ContractVersion\":1,\"OccurredAt\":\"2026-03-02T09:41:27.5318420+00:00\",\
             \"UserId\":\"{id}\",\
             \"Name\":{{\"LastName\":\"{last}\",\"FirstName\":\"{first}\",\"MiddleName\":\"{middle}\"}},\
             \"Phone\":\"+7000{phone}\",\"Email\":\"holder.{phone}@example.test\",\
             \"Type\":\"{kind}\",\"Status\":\"Active\",\"RegisteredVia\":\"ReferralLink\",\
             \"ReferrerUrl\":\"https://example.test/join?ref={phone}&utm_source=partners&utm_medium=link\",\
             \"CompanyId\":{company},\"Version\":{version}}}"
        );
        Event { key: id, message_id, value }
    }

    pub fn company_event(&self, agency: usize, version: i64) -> Event {
        let id = self.agencies[agency];
        let message_id = random_id(&mut snapshot_rng(id, version));
        let value = serde_json::json!({
            "MessageId": message_id, "EventType": "pin.identity.company-upserted",
            "ContractVersion": 1, "OccurredAt": "2026-03-02T09:41:27.5318420+00:00",
            "CompanyId": id, "Name": agency_name(agency, version), "Version": version,
            "Type": "Agency", "Status": "Active", "Slug": format!("agency-{agency}"),
            "Requisites": {"Inn": "0000000000", "Address": "г. Москва, ул. Примерная, д. 1"},
            "LogoFileId": null,
        });
        Event { key: id, message_id, value: value.to_string() }
    }

    /// The user's row at this version, with the agency under its first name.
    pub fn row(&self, user: usize, version: i64) -> Row {
        let User { id, agency } = self.users[user];
        Row {
            user: id.as_u128(),
            display_name: name(&mut snapshot_rng(id, version)).join(" "),
            user_version: Some(version),
            company: agency.map(|agency| self.agencies[agency].as_u128()),
            company_name: agency.map(|agency| agency_name(agency, 1)),
            company_version: agency.map(|_| 1),
        }
    }

    /// The row that a load without company events leaves.
    pub fn nameless_row(&self, user: usize) -> Row {
        Row { company_name: None, company_version: None, ..self.row(user, 1) }
    }

    /// Panics unless the replica holds `count` rows, each as `expected` gives it for its user.
    pub fn check(&self, database: &Database, count: usize, expected: impl Fn(usize) -> Row) {
        const ROWS: &str = "
            SELECT user_id, display_name, identity_user_version,
                   company_id, company_name, identity_company_version
            FROM wallet.user_display_replicas";
        let mut client = database.connect();
        let rows = client.query_raw(ROWS, [0; 0]).unwrap().map(|row| {
            let found = Row {
                user: row.get::<_, Uuid>(0).as_u128(),
                display_name: row.get(1),
                user_version: row.get(2),
                company: row.get::<_, Option<Uuid>>(3).map(|id| id.as_u128()),
                company_name: row.get(4),
                company_version: row.get(5),
            };
            assert_eq!(found, expected(self.index_of_user[&Uuid::from_u128(found.user)]));
            Ok(())
        });
        assert_eq!(rows.count().unwrap(), count, "rows in the replica");
    }
}

impl Event {
    /// With one more unread field, of this many bytes.
    pub fn padded(self, bytes: usize) -> Event {
        let value = format!("{{\"Photo\":\"{}\",{}", "x".repeat(bytes), &self.value[1..]);
        Event { value, ..self }
    }
}

pub fn agency_name(agency: usize, version: i64) -> String {
    format!("ООО «Агентство недвижимости {agency}.{version}»")
}

/// A snapshot follows from its id and version, so none has to be kept.
fn snapshot_rng(id: Uuid, version: i64) -> Rng {
    Rng::with_seed(id.as_u64_pair().1.wrapping_add_signed(version))
}

fn name(rng: &mut Rng) -> [&'static str; 3] {
    [&LAST_NAMES[..], &FIRST_NAMES, &MIDDLE_NAMES].map(|names| names[rng.usize(..names.len())])
}

fn random_id(rng: &mut Rng) -> Uuid {
    uuid::Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid()
}
