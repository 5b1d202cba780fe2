//! The part of the survey for the tools that explain and repair.

use std::fs;

use serde_json::json;

use super::survey::Names;
use crate::support::daemon::Scratch;
use crate::support::events::{Event, Id, Source, company, guid, invalid, other, raw, user};
use crate::support::worker::App;
use crate::support::world::World;

/// Above every id in the rest of the survey.
const FROZEN: Id = 301;
const REJECTED: Id = 302;
const AGENCY: Id = 307;

pub fn run(names: &mut Names, world: &World, app: &App) {
    let mut worker = world.spawn_caught_up(app);
    world.deliver(&[company(AGENCY, 900, "Старое"), user(FROZEN, 900).agency(AGENCY)]);
    // The worker warns of a regression only on a row that is over a minute old.
    world.db.execute("UPDATE wallet.user_display_replicas SET updated_at = now() - interval '1h'");
    world
        .db
        .execute("UPDATE wallet.identity_sync_companies SET updated_at = now() - interval '1h'");
    let later = [
        company(AGENCY, 2, "Новое"),
        invalid(Source::User, FROZEN),
        invalid_at(Source::User, FROZEN, 901),
        invalid_at(Source::Company, AGENCY, 901),
        other(Source::User, FROZEN, "pin.identity.user-blocked"),
        user(FROZEN, 2).agency(AGENCY),
    ];
    world.deliver(&later);
    worker.await_log("version-regressed");

    world.db.execute("ALTER TABLE wallet.user_display_replicas ADD CHECK (display_name <> 'No')");
    let offset = world.kafka.end_offsets(&world.users)[0].to_string();
    world.publish(&[user(REJECTED, 1).named("No")]);
    worker.await_not_ready(&guid(REJECTED));
    names.add_output("status --json", &app.exec(&["status", "--json"]));
    let skipped = app.exec(&["skip", "--json", &world.users, "0", &offset]);
    names.add_output("skip --json", &skipped.succeeded());
    world.await_drained();
    worker.stop();
    names.add_log(&worker);
    world.db.execute(
        "ALTER TABLE wallet.user_display_replicas DROP CONSTRAINT user_display_replicas_display_name_check",
    );
    world.dead_letters().iter().for_each(|letter| names.add_json("dead letter", "", letter));
    world.db.execute(
        "UPDATE wallet.user_display_replicas SET display_name = 'Damaged';
         UPDATE wallet.identity_sync_companies SET name = 'Damaged'",
    );
    run_tools(names, app);
}

fn run_tools(names: &mut Names, app: &App) {
    let files = Scratch::create();
    let (user, company) = (guid(FROZEN), guid(AGENCY));
    let columns = "user_id,last_name,first_name,middle_name,company_id,version";
    let users = files.write("users", format!("{columns}\n{user},Ли,Анна,,{company},3\n"));
    let companies = files.write("companies", format!("company_id,name,version\n{company},Юг,3\n"));
    let metrics = files.write("metrics", "");
    for command in [
        "verify --json --strict --metrics-file METRICS",
        "explain --json USER",
        "explain --json COMPANY",
        "dlq list --json --key USER",
        // The notes hide the other findings.
        "dismiss --json USER COMPANY",
        "verify --json --strict --metrics-file METRICS",
        "explain --json USER",
        "explain --json COMPANY",
        "reset --json USER 3",
        "reset --json COMPANY 3",
        "import --json --dry-run --users USERS --companies COMPANIES",
        "import --json --users USERS --companies COMPANIES",
    ] {
        let fill_in = |word| match word {
            "USER" => &user,
            "COMPANY" => &company,
            "USERS" => &users,
            "COMPANIES" => &companies,
            "METRICS" => &metrics,
            word => word,
        };
        names.add_output(command, &app.exec(&Vec::from_iter(command.split(' ').map(fill_in))));
    }
    names.add_metrics(&fs::read_to_string(&metrics).unwrap());
}

/// An upsert without its `Name`.
fn invalid_at(source: Source, id: Id, version: i64) -> Event {
    raw(
        source,
        id,
        json!({"UserId": guid(id), "CompanyId": guid(id), "Version": version}).to_string(),
    )
}
