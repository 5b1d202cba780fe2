//! The service, from its first start to the purge.

use std::collections::BTreeSet;

use super::guest::documented;
use super::site::{ADMIN, CREDENTIALS, SETTINGS, Site};
use crate::support::process::parse_line;

pub fn starts_and_replicates(site: &Site) {
    assert_eq!(site.service("ActiveState"), "inactive");
    // For a warning in the journal.
    site.set(&[("NO_SUCH_SETTING", "1")]);
    site.check_and_start();
    site.unset("NO_SUCH_SETTING");
    site.scene.publish_round();
    site.scene.assert_promise_kept();
}

pub fn logs_with_priorities(site: &Site) {
    let journal = site.guest.exec("sudo journalctl -t wallet-identity-sync -o json").succeeded();
    let mut found = BTreeSet::new();
    for entry in journal.json_lines() {
        let line = parse_line(entry["MESSAGE"].as_str().unwrap());
        found
            .insert([&line["level"], &entry["PRIORITY"]].map(|it| it.as_str().unwrap().to_owned()));
    }
    assert_eq!(Vec::from_iter(found), [["error", "3"], ["info", "6"], ["warn", "4"]]);

    let shown = site.guest.run(&documented("runbook", "journalctl"));
    assert!(shown.contains("unknown-variable") && !shown.contains("\"started\""), "{shown}");
}

/// It leaves the URL in a file, so that the later steps use it from the timer and the wrapper too.
pub fn agrees_with_check_on_secrets(site: &Site) {
    let guest = &site.guest;
    let restart = "sudo systemctl restart wallet-identity-sync";
    site.unset("DATABASE_URL");
    site.set(&[("DATABASE_URL_FILE", "our wallet.url")]);
    assert_ne!(guest.exec(&format!("{ADMIN} check")).code, Some(0));
    assert_ne!(guest.exec(restart).code, Some(0));
    assert_eq!(site.service("ExecMainStatus"), "2");
    let errors = guest.run("sudo journalctl -u wallet-identity-sync -p err -o cat");
    assert!(errors.contains("\nerror: WALLET_SYNC_DATABASE_URL_FILE"), "{errors}");

    let file = format!("'{CREDENTIALS}/our wallet.url'");
    guest.write(&file, &site.database_url());
    guest.run(&format!("sudo chmod 600 {file}\n{ADMIN} check\n{restart}"));
    site.scene.publish_round();
    site.scene.assert_promise_kept();

    // The copies are the service's alone, and the tools leave none behind.
    assert_eq!(guest.run("ls -d /run/wallet*"), "/run/wallet-identity-sync\n");
    let peek = guest.exec("cat /run/wallet-identity-sync/database-password");
    assert!(peek.stderr.contains("Permission denied"), "{peek:?}");
}

pub fn is_removed_and_purged(site: &Site) {
    let guest = &site.guest;
    guest.run("sudo apt-get remove -y wallet-identity-sync");
    assert_eq!(guest.run("systemctl list-units --plain --no-legend --state=active 'wallet*'"), "");
    guest.run(&format!("sudo test -s {SETTINGS} -a -s {CREDENTIALS}/database-password"));

    guest.run("sudo apt-get purge -y wallet-identity-sync");
    let places = "/etc /run /usr/bin /usr/sbin /usr/lib/systemd /usr/libexec /var/lib /var/tmp";
    assert_eq!(guest.run(&format!("sudo find {places} -name '*wallet-identity-sync*'")), "");
}
