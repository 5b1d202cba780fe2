//! A throwaway PostgreSQL, and a database in it for each test.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use postgres::types::FromSqlOwned;
use postgres::{Client, NoTls};
use tempfile::TempDir;
use uuid::Uuid;

use super::daemon::{AtExit, free_port, signal};
use super::events::Id;
use super::{process, wait};

/// The key of the advisory lock that every release takes before it writes: "walletid" in ASCII.
pub const WRITERS_LOCK: i64 = 0x7761_6c6c_6574_6964;

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65534;

/// The tests never cut the power, so nothing needs to reach the disk.
const SETTINGS: &str = "listen_addresses = '127.0.0.1'
unix_socket_directories = ''
fsync = off
password_encryption = 'scram-sha-256'
shared_buffers = 64MB
max_connections = 500";

/// A server that trusts the superuser `postgres` on loopback.
pub struct Postgres {
    pub port: u16,
    home: TempDir,
    as_root: bool,
    server: Option<Child>,
    _clean_up_at_exit: AtExit,
}

impl Postgres {
    /// For tests that leave the server itself alone.
    pub fn shared() -> &'static Postgres {
        static SHARED: LazyLock<Postgres> = LazyLock::new(|| {
            let mut postgres = Postgres::stopped();
            // Autovacuum visits every database once in each nap, and the tests leave hundreds.
            postgres.configure("autovacuum_naptime = 1h");
            postgres.start();
            postgres
        });
        &SHARED
    }

    pub fn started() -> Postgres {
        let mut postgres = Postgres::stopped();
        postgres.start();
        postgres
    }

    /// A new cluster, to `configure` and `start`.
    pub fn stopped() -> Postgres {
        // Copying is much quicker than `initdb`.
        static TEMPLATE: LazyLock<Postgres> = LazyLock::new(Postgres::initialised);
        let postgres = Postgres::empty();
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(TEMPLATE.home.path().join("data")).arg(postgres.home.path());
        process::finish(&mut copy, b"").succeeded();
        postgres
    }

    fn initialised() -> Postgres {
        let postgres = Postgres::empty();
        let options = ["-U", "postgres", "--auth=trust", "-E", "UTF8", "--locale=C", "--no-sync"];
        process::finish(postgres.program("initdb").args(options).arg("data"), b"").succeeded();
        postgres.configure(SETTINGS);
        postgres
    }

    /// A started streaming standby of this server. `SELECT pg_promote()` makes it a primary.
    pub fn standby(&self) -> Postgres {
        let mut standby = Postgres::empty();
        let options = ["-D", "data", "-R", "--checkpoint=fast", "--no-sync", "-d"];
        let mut backup = standby.program("pg_basebackup");
        process::finish(backup.args(options).arg(self.url("postgres")), b"").succeeded();
        standby.start();
        standby
    }

    fn empty() -> Postgres {
        let home = TempDir::with_prefix("wallet-identity-sync-postgres.").unwrap();
        // QUIT rather than KILL, which would leak its shared memory.
        let stop_and_delete = r#"pid=$0/data/postmaster.pid
            while [ -e "$pid" ] && kill -s QUIT "$(head -1 "$pid")"; do sleep 0.05; done
            rm -rf "$0""#;
        let _clean_up_at_exit = AtExit::run(stop_and_delete, home.path().to_str().unwrap());
        let as_root = home.path().metadata().unwrap().uid() == 0;
        let postgres =
            Postgres { port: free_port(), home, as_root, server: None, _clean_up_at_exit };
        postgres.give_to_owner(postgres.home.path());
        postgres
    }

    /// Appends to `postgresql.conf`, for the next start.
    pub fn configure(&self, lines: &str) {
        let file = File::options().append(true).open(self.home.path().join("data/postgresql.conf"));
        writeln!(file.unwrap(), "{lines}").unwrap();
    }

    /// Puts a private file, such as `pg_hba.conf` or `server.key`, into the data directory.
    pub fn install(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.home.path().join("data").join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        self.give_to_owner(&path);
    }

    /// Returns once it takes connections, always on the same port.
    pub fn start(&mut self) {
        assert!(self.server.is_none(), "already started");
        let log = File::create(self.home.path().join("log")).unwrap();
        let mut command = self.program("postgres");
        command.args(["-D", "data", "-p", &self.port.to_string()]);
        let mut server = process::spawn(command.stdout(Stdio::null()).stderr(log));
        wait::until("PostgreSQL to start", || {
            assert!(server.try_wait().unwrap().is_none(), "{}", self.log());
            let status = fs::read_to_string(self.pid_file()).unwrap_or_default();
            status.lines().any(|line| matches!(line.trim(), "ready" | "standby"))
        });
        self.server = Some(server);
    }

    /// A fast shutdown: clients are told, and their transactions roll back.
    pub fn stop(&mut self) {
        self.end("INT");
    }

    /// An immediate shutdown: the next start recovers from the write-ahead log.
    pub fn crash(&mut self) {
        self.end("QUIT");
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// `kill -9` of every process, so that clients are not told.
    pub fn kill(&mut self) {
        let pid = self.server.as_ref().expect("not started").id();
        signal(pid, "STOP");
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        for child in children.split_whitespace() {
            signal(child.parse().unwrap(), "KILL");
            // The server does not start while one of them holds the old shared memory.
            let maps = format!("/proc/{child}/maps");
            wait::until("a backend to die", || fs::read(&maps).unwrap_or_default().is_empty());
        }
        self.end("KILL");
        fs::remove_file(self.pid_file()).unwrap();
    }

    fn end(&mut self, signal_name: &str) {
        let mut server = self.server.take().expect("not started");
        signal(server.id(), signal_name);
        server.wait().unwrap();
    }

    /// What the server has logged since its last start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join("log")).unwrap()).into_owned()
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// A new, empty database.
    pub fn database(&self) -> Database {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
        self.open("postgres").execute(&format!("CREATE DATABASE {name}"));
        self.open(&name)
    }

    pub fn open(&self, name: &str) -> Database {
        Database::new(name, self.url(name))
    }

    /// One of PostgreSQL's programs, such as `pg_dump`, run as the server's owner in its home.
    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(programs().join(name));
        command.current_dir(&self.home).stdin(Stdio::null());
        if self.as_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn give_to_owner(&self, path: &Path) {
        if self.as_root {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn pid_file(&self) -> PathBuf {
        self.home.path().join("data/postmaster.pid")
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.server.is_some() {
            self.crash();
        }
    }
}

/// The directory of `initdb`: `POSTGRES_BIN`, or on the PATH, or the newest that Debian keeps off it.
fn programs() -> PathBuf {
    if let Some(named) = std::env::var_os("POSTGRES_BIN") {
        return named.into();
    }
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<_> = debian.map(|version| version.path().join("bin")).collect();
    debian.sort();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&path).chain(debian.into_iter().rev());
    let initdb = places.find_map(|place| place.join("initdb").canonicalize().ok());
    initdb.expect("initdb not found: install PostgreSQL's server").with_file_name("")
}

/// It outlives restarts of its server.
#[derive(Clone)]
pub struct Database {
    pub name: String,
    pub url: String,
    /// Kept for queries, since tests poll, and a new session costs far more than a query.
    reader: Arc<Mutex<Option<Client>>>,
}

/// A row of the replica, without its two times.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub user: Id,
    pub display_name: String,
    pub user_version: Option<i64>,
    pub company: Option<Id>,
    pub company_name: Option<String>,
    pub company_version: Option<i64>,
}

impl Database {
    pub fn new(name: &str, url: String) -> Database {
        Database { name: name.to_owned(), url, reader: Arc::default() }
    }

    /// The same database, as another role than the superuser.
    pub fn url_of(&self, role: &str) -> String {
        self.url.replace("postgres@", &format!("{role}@"))
    }

    pub fn disconnect(&self) {
        self.reader.lock().unwrap().take();
    }

    pub fn connect(&self) -> Client {
        Client::connect(&self.url, NoTls).unwrap()
    }

    #[track_caller]
    pub fn execute(&self, statements: &str) {
        self.connect().batch_execute(statements).unwrap();
    }

    #[track_caller]
    pub fn value<T: FromSqlOwned>(&self, query: &str) -> T {
        let rows = self.query(query);
        assert_eq!(rows.len(), 1, "{query}");
        rows[0].get(0)
    }

    #[track_caller]
    pub fn column<T: FromSqlOwned>(&self, query: &str) -> Vec<T> {
        self.query(query).iter().map(|row| row.get(0)).collect()
    }

    #[track_caller]
    fn query(&self, query: &str) -> Vec<postgres::Row> {
        let kept = self.reader.lock().unwrap().take();
        let answer = |mut client: Client| client.query(query, &[]).map(|rows| (rows, client));
        let (rows, client) = match kept.map(answer) {
            Some(Ok(answered)) => answered,
            _ => answer(self.connect()).unwrap(),
        };
        *self.reader.lock().unwrap() = Some(client);
        rows
    }

    /// Every table and its contents, as `pg_dump` prints them.
    pub fn dump(&self) -> String {
        let mut dump = Command::new(programs().join("pg_dump"));
        let dump = process::finish(dump.args(["--encoding=UTF8", &self.url]), b"").succeeded();
        // Newer versions put a random key on `\restrict` lines around the dump.
        dump.stdout.split_inclusive('\n').filter(|line| !line.contains("restrict ")).collect()
    }

    /// The pids of the sessions that wait for a lock.
    pub fn lock_waiters(&self) -> Vec<i32> {
        self.column(
            "SELECT pid FROM pg_stat_activity
             WHERE datname = current_database() AND wait_event_type = 'Lock'",
        )
    }

    /// The server's major release, such as 15.
    pub fn release(&self) -> i32 {
        self.value("SELECT current_setting('server_version_num')::int / 10000")
    }

    /// Sets each `name = value` for every later session in this database.
    pub fn set_defaults(&self, settings: &[&str]) {
        for setting in settings {
            self.execute(&format!("ALTER DATABASE {} SET {setting}", self.name));
        }
    }

    pub fn row_count(&self) -> i64 {
        self.value("SELECT count(*) FROM wallet.user_display_replicas")
    }

    /// The whole replica, in order of user id.
    pub fn rows(&self) -> Vec<Row> {
        let query = "SELECT * FROM wallet.user_display_replicas ORDER BY user_id";
        let read = |row: &postgres::Row| Row {
            user: row.get::<_, Uuid>("user_id").as_u128(),
            display_name: row.get("display_name"),
            user_version: row.get("identity_user_version"),
            company: row.get::<_, Option<Uuid>>("company_id").map(|id| id.as_u128()),
            company_name: row.get("company_name"),
            company_version: row.get("identity_company_version"),
        };
        self.connect().query(query, &[]).unwrap().iter().map(read).collect()
    }

    pub fn row(&self, user: Id) -> Option<Row> {
        self.rows().into_iter().find(|row| row.user == user)
    }
}

/// An expected row: `row(1, 3, "Ли Анна").agency(7).agency_name(2, "Север")`.
pub fn row(user: Id, version: i64, display_name: &str) -> Row {
    Row { user, user_version: Some(version), display_name: display_name.into(), ..Row::default() }
}

impl Row {
    pub fn agency(self, company: Id) -> Row {
        Row { company: Some(company), ..self }
    }

    pub fn agency_name(self, version: i64, name: &str) -> Row {
        Row { company_version: Some(version), company_name: Some(name.into()), ..self }
    }
}
