//! `wallet-identity-sync-admin`, which must behave as the command itself would.

use std::io::Write;
use std::process::{Child, Stdio};

use postgres::Client;

use super::site::{ADMIN, Site};
use crate::support::events::{guid, record_file, user};
use crate::support::{process, wait};

const COLUMNS: &str = "user_id,last_name,first_name,middle_name,company_id,version\n";
const CONTROL_C: &[u8] = b"\x03";
const CONTROL_D: &[u8] = b"\x04";

pub fn behaves_as_the_command(site: &Site) {
    let guest = &site.guest;
    assert_eq!(guest.exec("/usr/sbin/wallet-identity-sync-admin check").code, Some(2));

    // The error quotes the argument, so it shows whether systemd has expanded anything in it.
    let refused = guest.exec(&format!("{ADMIN} decode '/${{HOME}} $HOME %n'"));
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));
    refused.assert_one_error_line(&["/${HOME} $HOME %n"]);

    guest.feed("cat >users.csv", format!("{COLUMNS}{},Ли,Анна,,,1\n", guid(5000))).succeeded();
    let compared = guest.exec(&format!("{ADMIN} import --dry-run --json --users - <users.csv"));
    assert_eq!((compared.code, compared.json()["missing"].as_u64()), (Some(1), Some(1)));

    // What is typed at a terminal reaches the command, and the terminal keeps its owner.
    let script = "sudo sh -c 'wallet-identity-sync-admin decode -; stat -c owner=%U $(tty)'";
    let mut session = start_at_terminal(site, script);
    await_tool(site, "decode");
    let record = record_file(&[user(1, 1)]).replace("pin.identity.users.v1", &site.scene.users);
    session.stdin.as_mut().unwrap().write_all(&[record.as_bytes(), CONTROL_D].concat()).unwrap();
    let shown = await_end(session).1;
    assert!(shown.contains(r#""outcome":"user""#), "{shown}");
    assert!(shown.contains("owner=root") || shown.contains("owner=admin"), "{shown}");

    let journal = guest.run("sudo journalctl -u 'wallet-identity-sync-admin-*' -o cat");
    assert!(journal.contains("Started") && !journal.contains("--users"), "{journal}");
}

/// The lock keeps each tool from finishing. Were one left running, it would then write its row.
pub fn stops_when_interrupted(site: &Site) {
    let guest = &site.guest;
    let lock = lock_the_replica(site);
    let running = "pgrep -c -f '^/usr/bin/wallet-identity-sync (verify|import)' || true";

    let mut session = start_at_terminal(site, &format!("{ADMIN} verify"));
    await_tool(site, "verify");
    session.stdin.as_mut().unwrap().write_all(CONTROL_C).unwrap();
    assert_eq!(await_end(session).0, Some(130));
    assert_eq!(guest.run(running), "0\n");

    let unit = "$(systemctl list-units --plain --no-legend 'wallet*-admin-*' | cut -d' ' -f1)";
    for (interruption, status) in [
        ("kill -INT $wrapper", 130),
        ("kill -TERM $wrapper", 143),
        ("kill -HUP $wrapper", 129),
        ("kill -KILL $wrapper", 137),
        ("kill -INT $tool", 130),
        ("systemctl stop $unit", 143),
    ] {
        let session = start(site, &[], &format!("{ADMIN} import --users - <users.csv"));
        let tool = await_tool(site, "import");
        // The unit is named after the wrapper's process id.
        guest.run(&format!(
            "tool={tool} unit={unit}; wrapper=${{unit//[^0-9]}}; sudo {interruption}"
        ));
        assert_eq!(await_end(session).0, Some(status), "{interruption}");
        match interruption.contains("KILL") {
            true => wait::until_eq(|| guest.run(running), "0\n"),
            false => assert_eq!(guest.run(running), "0\n", "{interruption}"),
        }
    }
    drop(lock);
    assert_eq!(site.scene.db.row(5000), None);
}

/// The VM's /tmp holds 2 MB, and the sort moves to a file above 4 MB.
pub fn sorts_on_disk(site: &Site) {
    let name = "𝔸".repeat(120);
    let rows = (10_001..=13_500).map(|id| format!("{},{name},{name},{name},,1\n", guid(id)));
    let dump = String::from(COLUMNS) + &String::from_iter(rows);
    let compared = site.guest.feed(&format!("{ADMIN} import --dry-run --json --users -"), dump);
    assert_eq!(compared.json()["missing"], 3500, "{compared:?}");
}

/// Until the connection is dropped.
pub fn lock_the_replica(site: &Site) -> Client {
    let mut client = site.scene.db.connect();
    client.batch_execute("BEGIN; LOCK wallet.user_display_replicas").unwrap();
    client
}

/// Returns the id of the process in the VM that runs this command.
pub fn await_tool(site: &Site, command: &str) -> u32 {
    let find = format!("pgrep -f '^/usr/bin/wallet-identity-sync {command}'");
    wait::for_some(command, || site.guest.exec(&find).stdout.trim().parse().ok())
}

/// ssh copies the terminal's modes from ours, and we have none, so `stty` sets the usual ones.
fn start_at_terminal(site: &Site, script: &str) -> Child {
    start(site, &["-tt"], &format!("stty sane; {script}"))
}

/// The shell outlives a signal, so that ssh has a status to report.
fn start(site: &Site, ssh_options: &[&str], script: &str) -> Child {
    let mut ssh = site.guest.ssh();
    ssh.args(ssh_options).arg(format!("trap : INT; {script}; exit $?"));
    process::spawn(ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()))
}

/// The exit status and stdout.
fn await_end(mut session: Child) -> (Option<i32>, String) {
    wait::for_some("the session to end", || session.try_wait().unwrap());
    let output = session.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stdout).into_owned())
}
