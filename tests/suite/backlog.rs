//! A first start over full topics names every agent, in whichever order the two are read.

use crate::support::events::{Event, Id, company, user};
use crate::support::kafka::{Kafka, Version};
use crate::support::model::{CompanyNames, Model};
use crate::support::postgres::{Postgres, row};
use crate::support::world::World;

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn fifteen_thousand_users_drain_with_every_agent_named() {
    check_first_load(Version::V3, 15_000);
}

mod slow {
    on_both_brokers! {
        a_hundred_thousand_users_drain_with_every_agent_named,
    }

    fn a_hundred_thousand_users_drain_with_every_agent_named(version: super::Version) {
        super::check_first_load(version, 100_000);
    }
}

/// Four in five users are agents, forty to an agency.
fn check_first_load(version: Version, users: usize) {
    let mut rng = fastrand::Rng::with_seed(7);
    let agencies: Vec<Id> = (0..users / 50).map(|_| rng.u128(1..)).collect();
    let mut events: Vec<Event> =
        agencies.iter().map(|&id| company(id, 1, &format!("Агентство {id}"))).collect();
    events.extend((0..users).map(|number| {
        let agency = rng.choice(&agencies).copied().filter(|_| number % 5 != 0);
        user(rng.u128(1..), 1).named(&format!("Образцов Пётр {number}")).agency(agency)
    }));
    let world = World::on(Kafka::shared(version), Postgres::shared(), 4);
    world.publish(&events);

    let worker = world.app.spawn();
    world.await_drained();

    let rows = world.db.rows();
    assert_eq!(rows.iter().filter(|row| row.company_name.is_some()).count(), users / 5 * 4);
    let expected = Model::rows_after(CompanyNames::Remember, &events);
    assert_eq!(rows.len(), expected.len());
    rows.iter().zip(&expected).for_each(|(row, expected)| assert_eq!(row, expected));
    worker.await_metric(r#"upserted_total{source="user"}"#, users);
}

/// The unlucky order is forced: the company is in the database before its agent is read.
#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn siblings_withholds_a_name_in_a_first_load_too_and_resync_fills_it_in() {
    let world = World::new(Version::V3);
    let app = world.app.set("company-names", "siblings");
    app.apply(&[company(100, 1, "Север")]);
    world.publish(&[user(1, 1).named("Ли").agency(100)]);
    let worker = world.spawn_caught_up(&app);
    assert_eq!(world.db.rows(), [row(1, 1, "Ли").agency(100)]);
    worker.await_metric("company_names_withheld_total", 1);

    world.app.exec(&["resync"]).succeeded();
    assert_eq!(world.db.rows(), [row(1, 1, "Ли").agency(100).agency_name(1, "Север")]);
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn the_first_agent_of_a_company_that_was_announced_earlier_has_its_name() {
    let world = World::new(Version::V3);
    let worker = world.spawn_caught_up(&world.app);
    world.deliver(&[company(100, 1, "Север")]);
    world.deliver(&[user(1, 1).named("Ли").agency(100)]);
    assert_eq!(world.db.rows(), [row(1, 1, "Ли").agency(100).agency_name(1, "Север")]);
    worker.await_metric("upserted_total", 1);
    assert_eq!(worker.metric("company_names_withheld_total"), 0.0);
}
