//! The statements on the page for the wallet's developers, run with the grants that it lists.

use postgres::Client;
use postgres::types::ToSql;
use uuid::Uuid;

use crate::ops::read;
use crate::support::events::{Id, company, guid, user};
use crate::support::kafka::Version;
use crate::support::postgres::Database;
use crate::support::wait;
use crate::support::worker::migrated;
use crate::support::world::World;

const ROSTER: &str = "A page of an agency's roster";
const ACCOUNTS: &str = "
    CREATE TABLE wallet.accounts (id integer PRIMARY KEY, holder_user_id uuid, holder_company_id uuid);
    GRANT SELECT ON wallet.accounts TO PUBLIC";

#[test]
fn a_label_is_found_for_a_named_user_and_for_an_agency_with_or_without_agents() {
    let (app, database) = migrated();
    // Company 8 is announced before its agent, whose row in this mode gets no company name.
    let app = app.set("company-names", "siblings");
    app.apply(&[company(7, 1, "Север"), company(8, 1, "Юг"), user(2, 1).named("").agency(8)]);
    app.apply(&[user(1, 1).named("Ли")]);
    assert_eq!(database.row(2).unwrap().company_name, None);
    let [named, blank, unknown, north] = [1, 2, 3, 7].map(guid);
    database.execute(&format!(
        "{ACCOUNTS}; INSERT INTO wallet.accounts VALUES
         (1, '{named}', NULL), (2, '{blank}', NULL), (3, '{unknown}', NULL), (4, NULL, '{north}')"
    ));

    let mut reader = reader(&database);
    let mut label = |title, id| rows(&mut reader, title, &[&Uuid::from_u128(id)]).concat();
    assert_eq!([1, 2, 3].map(|id| label("Holder label", id)), ["(Ли)", "()", ""]);
    assert_eq!([7, 8, 9].map(|id| label("Agency label", id)), ["(Север)", "(Юг)", ""]);
    let accounts = rows(&mut reader, "Accounts with their labels", &[&vec![1, 2, 3, 4]]);
    assert_eq!(accounts, ["(1,Ли)", "(2,)", "(3,)", "(4,Север)"]);
}

/// The test database has the C locale. Every page ends within a run of equal names.
#[test]
fn the_roster_is_in_russian_order_with_blanks_last_and_its_pages_miss_nobody() {
    let (app, database) = migrated();
    let in_order = match has_icu(&database) {
        true => ["Абрамов", "ежов", "Ёлкин", "Жуков", ""],
        false => ["Ёлкин", "Абрамов", "Жуков", "ежов", ""],
    };
    let name_of = |id: Id| in_order[id as usize % 5];
    let mut agents = Vec::from_iter(1..=300);
    app.apply(&Vec::from_iter(agents.iter().map(|id| user(*id, 1).named(name_of(*id)).agency(7))));
    app.apply(&[user(301, 1).agency(8)]);
    agents.sort_by_key(|id| id % 5);

    let (mut reader, agency) = (reader(&database), Uuid::from_u128(7));
    let (mut listed, mut last) = (Vec::new(), (None::<Uuid>, None::<String>));
    let roster = collated(&database, query(ROSTER));
    for size in [50, 50, 50, 50, 50, 50, 0] {
        let page = reader.query(&roster, &[&agency, &last.0, &last.1]).unwrap();
        assert_eq!(page.len(), size);
        for row in page {
            last = (row.get(0), row.get(1));
            listed.push(row.get::<_, Uuid>(0).as_u128());
        }
    }
    assert_eq!(listed, agents);
}

#[test]
fn the_optional_index_spares_the_roster_its_sort() {
    let (_app, database) = migrated();
    database.execute(&format!(
        "INSERT INTO wallet.user_display_replicas (user_id, display_name, company_id, created_at, updated_at)
         SELECT gen_random_uuid(), n, '{}', now(), now() FROM generate_series(1, 3000) n; ANALYZE",
        guid(7)
    ));
    let sorts = |last: Option<Uuid>| {
        let explain = format!("EXPLAIN {}", collated(&database, query(ROSTER)));
        let plan = database.connect().query(&explain, &[&Uuid::from_u128(7), &last, &"2"]).unwrap();
        plan.iter().any(|line| line.get::<_, &str>(0).contains("Sort"))
    };
    assert_eq!([None, Some(Uuid::nil())].map(sorts), [true; 2]);
    database.execute(&collated(&database, block("CREATE INDEX")));
    assert_eq!([None, Some(Uuid::nil())].map(sorts), [false; 2]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_copy_counts_as_fresh_only_once_a_worker_has_caught_up() {
    let world = World::new(Version::V3);
    let mut reader = reader(&world.db);
    let mut freshness =
        || rows(&mut reader, "Whether the copy is within a minute of identity", &[]);
    assert_eq!(freshness(), ["(company,f)", "(user,f)"]);
    let _worker = world.app.spawn();
    wait::until_eq(freshness, ["(company,t)", "(user,t)"]);
}

#[test]
fn only_the_locks_that_the_page_names_delay_a_user_or_a_rename() {
    let (app, database) = migrated();
    app.apply(&[user(1, 1).agency(7), company(7, 1, "Север")]);
    database.execute(&format!("{ACCOUNTS}; INSERT INTO wallet.accounts VALUES (1, '{}')", guid(1)));
    let table = "wallet.user_display_replicas";
    let join =
        format!("SELECT FROM wallet.accounts account JOIN {table} ON user_id = holder_user_id");
    let statements = [
        (join.clone(), false),
        (format!("{join} FOR KEY SHARE"), false),
        (format!("{join} FOR UPDATE OF account"), false),
        (format!("{join} FOR SHARE"), true),
        (format!("{join} FOR UPDATE"), true),
        (format!("CREATE INDEX ON {table} (created_at)"), true),
        (format!("ALTER TABLE {table} ADD note text"), true),
        (format!("LOCK {table}"), true),
    ];
    for (version, (statement, delays)) in (2..).zip(statements) {
        for event in [user(1, version).agency(7), company(7, version, &format!("v{version}"))] {
            let mut wallet = database.connect();
            wallet.batch_execute(&format!("BEGIN; {statement}")).unwrap();
            std::thread::scope(|scope| {
                let writer = scope.spawn(|| app.apply(&[event]));
                wait::until("the writer to wait or finish", || {
                    writer.is_finished() || !database.lock_waiters().is_empty()
                });
                assert_eq!(!writer.is_finished(), delays, "{statement}");
                drop(wallet);
                assert_eq!(writer.join().unwrap(), ["upserted"]);
            });
        }
    }
}

fn has_icu(database: &Database) -> bool {
    database.value("SELECT EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i')")
}

/// Does as the page says for a server that was built without ICU.
fn collated(database: &Database, statement: String) -> String {
    if has_icu(database) { statement } else { statement.replace("ru-x-icu", "C") }
}

fn reader(database: &Database) -> Client {
    let role = format!("reader_of_{}", database.name);
    let grants = block("GRANT").replace("wallet_reader", &role);
    let mut client = database.connect();
    client.batch_execute(&format!("CREATE ROLE {role}; {grants} SET ROLE {role}")).unwrap();
    client
}

/// The page's first block of SQL that starts with these words.
fn block(start: &str) -> String {
    let page = read("docs/reading.md");
    let block = page.split("```sql\n").find(|block| block.starts_with(start)).expect(start);
    block.split("```").next().unwrap().to_owned()
}

fn query(title: &str) -> String {
    let queries = block("-- ");
    let (_, rest) = queries.split_once(&format!("-- {title}\n")).expect(title);
    rest.split(';').next().unwrap().to_owned()
}

fn rows(client: &mut Client, title: &str, parameters: &[&(dyn ToSql + Sync)]) -> Vec<String> {
    let query = format!("SELECT answer::text FROM ({}) answer", query(title));
    client.query(&query, parameters).unwrap().iter().map(|row| row.get(0)).collect()
}
