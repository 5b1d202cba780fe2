//! The nightly verify, as Prometheus sees it through node_exporter.

use std::collections::BTreeMap;

use super::admin::{await_tool, lock_the_replica};
use super::guest::documented;
use super::site::Site;
use crate::support::events::guid;
use crate::support::wait;

const UNIT: &str = "wallet-identity-sync-verify";

pub fn publishes_its_result(site: &Site) {
    site.guest.run(&documented("monitoring", "verify.timer"));
    let timers = site.guest.run("systemctl list-timers 'wallet*'");
    assert!(timers.contains(" 03:") && timers.contains(&format!("{UNIT}.service")), "{timers}");
    assert_eq!(outcome(site), (1.0, Some(0.0)));

    site.scene.db.execute(&format!(
        "UPDATE wallet.user_display_replicas SET display_name = 'Damaged' WHERE user_id = '{}'",
        guid(1)
    ));
    assert_ne!(site.guest.exec(&format!("sudo systemctl start {UNIT}")).code, Some(0));
    assert_eq!(outcome(site), (1.0, Some(1.0)));

    // `explain` exits 1 for drift, so only the last command must succeed.
    let repair = format!("ID={}\n{}", guid(1), documented("runbook", "admin resync"));
    site.guest.exec(&repair).succeeded();
    assert_eq!(outcome(site), (1.0, Some(0.0)));
}

/// Each failure follows a good run, whose result must not stay.
pub fn publishes_a_failure(site: &Site) {
    let guest = &site.guest;
    let start = format!("sudo systemctl start {UNIT}");
    let fails = |cause: &str, provoke: &dyn Fn()| {
        let before = gauges(site);
        assert_eq!(before["success"], 1.0);
        provoke();
        let result = format!("systemctl show --value -p ActiveState,Result {UNIT}");
        wait::until_eq(|| guest.run(&result), format!("{cause}\nfailed\n"));
        let after = gauges(site);
        assert_eq!((after["success"], after.get("drift_rows")), (0.0, None), "{cause}");
        assert!(after["last_run_timestamp_seconds"] > before["last_run_timestamp_seconds"]);
        guest.run(&start);
    };

    // A flag that does not parse ends the program before it knows where to write its result.
    fails("exit-code", &|| {
        site.set(&[("KAFKA_TIMEOUT", "soon")]);
        guest.exec(&start);
        site.unset("KAFKA_TIMEOUT");
    });
    fails("signal", &|| {
        let _lock = lock_the_replica(site);
        guest.run(&format!("{start} --no-block"));
        guest.run(&format!("sudo kill -KILL {}", await_tool(site, "verify")));
    });
    fails("timeout", &|| {
        let _lock = lock_the_replica(site);
        let directory = format!("/run/systemd/system/{UNIT}.service.d");
        guest.run(&format!("sudo mkdir {directory}"));
        guest.write(&format!("{directory}/short.conf"), "[Service]\nTimeoutStartSec=10\n");
        guest.exec(&format!("sudo systemctl daemon-reload; {start}"));
        guest.run(&format!("sudo rm -r {directory}; sudo systemctl daemon-reload"));
    });
}

/// The gauges `success` and `drift_rows`.
fn outcome(site: &Site) -> (f64, Option<f64>) {
    let gauges = gauges(site);
    (gauges["success"], gauges.get("drift_rows").copied())
}

fn gauges(site: &Site) -> BTreeMap<String, f64> {
    let page = site.guest.run("curl -sg 'localhost:9100/metrics?collect[]=textfile'");
    assert!(page.contains("\nnode_textfile_scrape_error 0\n"), "{page}");
    let gauge = |line: &str| {
        let (name, value) = line.strip_prefix("wallet_identity_sync_verify_")?.split_once(' ')?;
        Some((name.to_owned(), value.parse().unwrap()))
    };
    page.lines().filter_map(gauge).collect()
}
