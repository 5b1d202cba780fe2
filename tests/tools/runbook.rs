//! The runbook's repairs, followed command by command beside a running worker.

use std::process::Command;

use serde_json::json;

use crate::support::daemon::Scratch;
use crate::support::events::{company, guid, user};
use crate::support::kafka::Version;
use crate::support::postgres::row;
use crate::support::process::{self, Finished};
use crate::support::world::World;
use crate::tools::{ABSURD, REPLICA, csv, database_now, invalid_purge, synced, tool, unreadable};

const NAME: &str = "Иванова Анна";

/// The shell blocks of one section of the runbook.
fn steps<const COUNT: usize>(heading: &str) -> [&'static str; COUNT] {
    let (_, rest) = include_str!("../../docs/runbook.md").split_once(heading).unwrap();
    let section = rest.split("\n## ").next().unwrap();
    let blocks = section.split("```sh").skip(1).map(|block| block.split("```").next().unwrap());
    Vec::from_iter(blocks).try_into().unwrap()
}

/// An operator's shell, in which `ID` is user 1.
struct Shell<'a> {
    world: &'a World<'a>,
    directory: Scratch,
}

impl<'a> Shell<'a> {
    fn new(world: &'a World) -> Shell<'a> {
        Shell { world, directory: Scratch::create() }
    }

    fn follow(&self, step: &str, variables: &[(&str, &str)]) -> Finished {
        let tool = self.world.app.command(&[]);
        let mut shell = Command::new("sh");
        shell.args(["-ec", &step.replace("sudo wallet-identity-sync-admin", r#""$TOOL""#)]);
        shell.envs(tool.get_envs().map(|(name, value)| (name, value.unwrap())));
        shell.env("TOOL", tool.get_program()).env("OWNER_URL", &self.world.db.url);
        shell.env("ID", guid(1)).envs(variables.iter().copied());
        process::finish(shell.current_dir(self.directory.path()), b"")
    }
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_missing_label_is_explained_and_filled_in() {
    let [find, load] = steps("## A label is missing");
    let world = World::new(Version::V3);
    let (_worker, shell) = (world.spawn_caught_up(&world.app), Shell::new(&world));
    world.deliver(&[user(1, 1).named(NAME).agency(7), user(2, 1).named("")]);
    let about = |id| shell.follow(find, &[("ID", &guid(id))]).succeeded().stdout;

    for story in [about(1), about(7)] {
        assert!(story.starts_with("The agency's name is missing. "), "{story}");
        assert!(story.contains("Next step: Ask identity to publish the company"), "{story}");
    }
    assert!(about(2).contains("has not given one yet, or was purged"), "{}", about(2));
    assert!(about(3).starts_with("Neither topic holds a record"), "{}", about(3));
    let listed = || tool(&world, &["status"]).json()["nameless_agencies"].take();
    assert_eq!(listed(), json!([{"company_id": guid(7), "agents_without_agency_name": 1}]));

    shell.directory.write("companies.csv", csv(&[company(7, 1, "Север")]));
    shell.follow(load, &[]).succeeded();
    assert_eq!(world.db.row(1), Some(row(1, 1, NAME).agency(7).agency_name(1, "Север")));
    assert_eq!(listed(), json!([]));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_purge_that_did_not_arrive_gets_through() {
    let [explain, erase, dismiss] = steps("## A purge did not arrive");
    let world = World::new(Version::V3);
    let (worker, shell) = (world.spawn_caught_up(&world.app), Shell::new(&world));
    world.deliver(&[user(1, 3).named(NAME).agency(7), user(2, 1), invalid_purge(1, 4)]);

    let cause = shell.follow(explain, &[]);
    assert!(cause.code == Some(1) && cause.stdout.contains("CompanyId is not a GUID"), "{cause:?}");
    assert!(cause.stdout.contains("Ask identity to publish the user again"), "{cause:?}");
    shell.follow(erase, &[]).succeeded();
    tool(&world, &["resync", "--fill-blanks"]).succeeded();
    assert_eq!(world.db.row(1), Some(row(1, 3, "").agency(7)));
    worker.await_metric("unapplied_keys", 1);

    world.deliver(&[user(1, 4).named("")]);
    shell.follow(explain, &[]).succeeded();
    assert_eq!(world.db.rows(), [row(1, 4, ""), row(2, 1, "User 2 v1")]);

    // Publishing the user again does not close a note that has no version.
    world.deliver(&[unreadable(1), user(1, 4).named("")]);
    assert_eq!(shell.follow(explain, &[]).code, Some(1));
    shell.follow(dismiss, &[]).succeeded();
    shell.follow(explain, &[]).succeeded();
    worker.await_metric("unapplied_keys", 0);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_purge_behind_an_absurd_version_gets_through() {
    let [explain, reset] = steps("## A version is absurd");
    let world = World::new(Version::V3);
    let (worker, shell) = (world.spawn_caught_up(&world.app), Shell::new(&world));
    world.deliver(&[user(1, 1), user(1, ABSURD).named(NAME)]);
    world.db.execute(&format!("UPDATE {REPLICA} SET updated_at = now() - interval '1 hour'"));
    world.deliver(&[user(1, 3).named("")]);
    assert_eq!(worker.await_log("version-regressed")["key"], guid(1));

    let story = shell.follow(explain, &[]).succeeded().stdout;
    assert!(story.contains(&format!("`reset {} VERSION`", guid(1))), "{story}");
    shell.follow(reset, &[("VERSION", "3")]).succeeded();
    worker.await_metric("unapplied_keys", 1);

    world.deliver(&[user(1, 3).named("")]);
    assert_eq!(world.db.rows(), [row(1, 3, "")]);
    worker.await_metric("unapplied_keys", 0);
    tool(&world, &["verify", "--strict"]).succeeded();
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_records_that_a_gap_lost_are_made_good() {
    let [look, load] = steps("## Records were lost");
    let world = synced(&[company(7, 1, "Север"), user(1, 1).named(NAME), user(2, 1), user(3, 1)]);
    let lost = [user(1, 2).named(""), user(2, 2).agency(7), company(7, 2, "Юг")];
    world.publish(&lost);
    world.kafka.delete_records(&world.users, 0, 5);
    world.kafka.delete_records(&world.companies, 0, 2);
    let (worker, shell) = (world.spawn_caught_up(&world.app), Shell::new(&world));
    worker.await_metric("unapplied_keys", 2);
    assert_eq!(tool(&world, &["verify"]).code, Some(1));

    let began = database_now(&world);
    shell.directory.write("users.csv", csv(&lost[..2]));
    shell.directory.write("companies.csv", csv(&lost[2..]));
    // A dry run exits 1 when it finds a difference.
    let planned = shell.follow(&format!("set +e{look}"), &[]).stdout;
    assert!(planned.contains(&guid(3)) && planned.contains("absent_from_dump"), "{planned}");
    shell.follow(load, &[("BEGAN", &began)]).succeeded();

    let agent = row(2, 2, "User 2 v2").agency(7).agency_name(2, "Юг");
    assert_eq!(world.db.rows(), [row(1, 2, ""), agent, row(3, 1, "User 3 v1")]);
    worker.await_metric("unapplied_keys", 0);
}
