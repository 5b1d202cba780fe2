//! PostgreSQL as users run it: other releases, and settings that are not the stock ones.

mod releases;
mod result_types;
mod settings;

use crate::support::events::{Event, company, user};
use crate::support::world::World;
use crate::tools::{corrupt, counts, history, import, invalid_purge, tool};

/// Runs the worker and every tool once, and checks what each did.
fn use_every_command(world: &World) {
    world.app.exec(&["migrate"]).succeeded();
    let check = world.app.exec(&["check"]).succeeded();
    assert!(!check.stdout.contains("warn"), "{check:?}");

    let mut worker = world.spawn_caught_up(&world.app);
    // Large batches of new users, and then of the same users, whom the writers guess to be new.
    let agents = |ids: std::ops::Range<u128>, version| -> Vec<Event> {
        ids.map(|id| user(id, version).agency(8)).collect()
    };
    for events in [history(), agents(100..500, 1), agents(100..200, 2), vec![company(8, 1, "Юг")]]
    {
        world.deliver(&events);
    }
    world.deliver(&[invalid_purge(3, 3)]);
    tool(world, &["dismiss", &user(3, 1).key()]).succeeded();
    crate::support::wait::until("`status` to pass", || {
        tool(world, &["status", "--strict"]).code == Some(0)
    });
    worker.stop();
    assert_eq!(worker.errors().iter().find(|line| line["dependency"].is_string()), None);

    let right = world.db.rows();
    let damage = || corrupt(world, 1, "display_name = 'Старова', company_name = 'Юг'");
    damage();
    assert_eq!(counts(&tool(world, &["verify"]))["different"], 1);
    assert_eq!(tool(world, &["explain", &user(1, 1).key()]).code, Some(1));
    tool(world, &["resync"]).succeeded();
    assert_eq!(world.db.rows(), right);

    damage();
    import(world, &[], &history()[3..]).succeeded();
    import(world, &[], &history()[1..2]).succeeded();
    assert_eq!(world.db.rows(), right);
    tool(world, &["verify"]).succeeded();
    tool(world, &["reset", &user(2, 1).key(), "1"]).succeeded();
}
