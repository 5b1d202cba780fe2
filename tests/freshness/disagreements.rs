//! Instances whose settings differ are listed, warned of and counted.

use serde_json::Value;

use super::strict_status;
use crate::support::kafka::Version;
use crate::support::wait;
use crate::support::worker::App;
use crate::support::world::World;

/// What `check` warns of under the name `instances`.
pub fn warnings(app: &App) -> Vec<String> {
    let report = app.exec(&["check", "--json"]).succeeded().json();
    let is_warning = |it: &&Value| it["name"] == "instances" && it["status"] == "warn";
    let checks = report["checks"].as_array().unwrap().iter().filter(is_warning);
    checks.map(|it| it["detail"].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn a_difference_shows_everywhere_until_the_odd_instance_is_restarted() {
    let world = World::new(Version::V3);
    let usual = world.app.set("user-upsert-types", "UserChanged,UserMade");
    let [first, mut odd] = [usual.spawn(), world.app.set("company-names", "siblings").spawn()];
    for worker in [&first, &odd] {
        worker.await_metric("disagreeing_instances", 1);
    }
    let logged = first.await_log("instances-disagree");
    assert!(logged["error"].as_str().unwrap().contains(&format!("(pid {})", odd.pid())));

    let found = warnings(&usual);
    assert_eq!(found.len(), 2, "{found:?}");
    assert!(found[0].starts_with("WALLET_SYNC_COMPANY_NAMES is remember here, but siblings"));
    assert!(
        found[1]
            .starts_with("WALLET_SYNC_USER_UPSERT_TYPES is UserChanged,UserMade here, but unset")
    );
    let text = usual.exec(&["status"]).succeeded().stdout;
    for part in ["The instances disagree", "COMPANY_NAMES=remember", "COMPANY_NAMES=siblings"] {
        assert!(text.contains(part), "{text}");
    }

    odd.stop();
    let restarted = world.app.set("user-upsert-types", "user_made, UserChanged").spawn();
    restarted.await_ready();
    first.await_metric("disagreeing_instances", 0);
    assert_eq!(warnings(&usual), [""; 0]);
    wait::until_eq(|| strict_status(&usual).1["warnings"].to_string(), "[]");
    assert_eq!(strict_status(&usual).1["instances"].as_array().unwrap().len(), 2);
}
