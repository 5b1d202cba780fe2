//! The package on a booted systemd, used as the runbook says. Where the manual has a block of
//! commands, that block is what runs.

mod admin;
mod guest;
mod nightly;
mod service;
mod site;

mod slow {
    use std::path::PathBuf;

    use super::guest::documented;
    use super::site::Site;
    use super::{admin, nightly, service};
    use crate::faults::security_page;
    use crate::ops::package::package;
    use crate::ops::{BINARY, CHECKOUT, command};
    use crate::released::release::Release;
    use crate::support::daemon::Scratch;
    use crate::support::process;

    #[test]
    #[ignore = "boots a VM: run scripts/test --all booted"]
    fn a_new_install_does_what_the_runbook_says() {
        let packages = Scratch::create();
        let site = Site::install(&this_package(&packages), security_page::create_role);
        site.step("check, start, and replicate", service::starts_and_replicates);
        site.step("the journal's priorities", service::logs_with_priorities);
        site.step("secrets under any name", service::agrees_with_check_on_secrets);
        site.step("the nightly verify, with and without drift", nightly::publishes_its_result);
        site.step("a nightly verify that does not finish", nightly::publishes_a_failure);
        site.step("the wrapper's streams and status", admin::behaves_as_the_command);
        site.step("an interrupted tool", admin::stops_when_interrupted);
        site.step("a sort larger than /tmp", admin::sorts_on_disk);
        site.step("remove and purge", service::is_removed_and_purged);
    }

    #[test]
    #[ignore = "boots a VM: run scripts/test --all booted"]
    fn an_upgrade_from_the_latest_release_under_traffic_loses_nothing() {
        let (packages, release) = (Scratch::create(), Release::LATEST);
        let released = package(release.source().path(), &release.binary(), &packages);
        let site = Site::install(&released, |role| {
            include_str!("../../released/data/30f05b4/role.sql")
                .replace("wallet_identity_sync", role)
        });
        site.step("start the release", Site::check_and_start);
        let (guest, scene) = (&site.guest, &site.scene);
        guest.upload(&this_package(&packages), ".");
        let variables = format!("OWNER_URL={}", scene.db.url);
        let follow = |part| guest.run(&format!("{variables}\n{}", documented("runbook", part)));
        let running_version = || {
            let metrics = guest.run("curl -s --retry 5 --retry-connrefused localhost:9464/metrics");
            let (_, rest) = metrics.split_once("build_info{version=\"").unwrap();
            rest.split('"').next().unwrap().to_owned()
        };
        assert_ne!(running_version(), env!("CARGO_PKG_VERSION"));

        site.under_traffic(|| {
            site.step("the next release's check", |_| {
                let script = documented("runbook", "dpkg-deb --extract");
                // It may find that a migration is due, so its status is not the point.
                let shown = guest.exec(&script.replace(" check\n", " check --json\n"));
                let passed = shown.json()["checks"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|check| check["name"] == "postgres" && check["status"] == "ok");
                assert!(passed, "{shown:?}");
            });
            site.step("upgrade", |_| {
                follow("apt-get install ./wallet-identity-sync_*.deb");
                follow(
                    "systemctl start wallet-identity-sync\nsudo wallet-identity-sync-admin check",
                );
                assert_eq!(running_version(), env!("CARGO_PKG_VERSION"));
                scene.await_applied();
            });
        });
        scene.assert_promise_kept();
        let shared = "/usr/lib/systemd/system/wallet-identity-sync.service.d/10-shared.conf";
        assert_eq!(site.service("DropInPaths"), shared);
    }

    #[test]
    #[ignore = "needs lintian: run scripts/test --all booted"]
    fn lintian_misses_only_a_licence() {
        super::guest::prepare();
        let (packages, mut lintian) = (Scratch::create(), command("lintian"));
        lintian.args(["--display-info", "--pedantic"]).arg(this_package(&packages));
        let report = process::finish(&mut lintian, b"").stdout;
        assert_eq!(report, "E: wallet-identity-sync: no-copyright-file\n");
    }

    fn this_package(into: &Scratch) -> PathBuf {
        package(CHECKOUT.as_ref(), BINARY.as_ref(), into)
    }
}
