//! The servers and files that `cases.txt` refers to.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use openssl::pkey::PKey;
use openssl::symm::Cipher;

use crate::faults::postgres_access::serve_tls;
use crate::support::certs::Authority;
use crate::support::daemon::{Scratch, free_port};
use crate::support::postgres::Postgres;
use crate::support::process::Finished;

const RULES: &str = "local all all trust
    host all keeper 127.0.0.1/32 scram-sha-256
    host all postgres,u 127.0.0.1/32 trust";

pub struct Servers {
    servers: [Postgres; 2],
    placeholders: Vec<(&'static str, String)>,
    _files: (Scratch, Authority, Authority),
}

impl Servers {
    pub fn start() -> Servers {
        let (files, ours, stranger) = (Scratch::create(), Authority::create(), Authority::create());
        let directory = |name: &str| {
            let path = files.path().join(name);
            fs::create_dir_all(path.join(".postgresql")).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(0o777)).unwrap();
            path.to_str().unwrap().to_owned()
        };
        let (sockets, mut servers) =
            (directory("sockets"), [Postgres::stopped(), Postgres::stopped()]);
        let [plain, tls] = &servers;
        plain.install("pg_hba.conf", RULES);
        plain.configure(&format!("unix_socket_directories = '{sockets}'"));
        tls.install("pg_hba.conf", format!("{RULES}\nhostssl all holder 127.0.0.1/32 cert"));
        let (server, holder) = (serve_tls(tls, &ours), ours.issue("holder"));
        for server in &mut servers {
            server.configure("log_connections = on");
            server.start();
            server.open("postgres").execute("CREATE DATABASE x");
            server.open("postgres").execute(
                "CREATE ROLE u LOGIN SUPERUSER; CREATE ROLE holder LOGIN SUPERUSER;
                 CREATE ROLE keeper LOGIN SUPERUSER PASSWORD 'p@ss w/rd'",
            );
        }

        // psql refuses a key that others can read.
        let private = |name: &str, contents: &[u8]| {
            let path = files.write(name, contents);
            fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
            path
        };
        let home = |name: &str, contents: &[(&str, &String)]| {
            let path = directory(name);
            for (file, from) in contents {
                private(&format!("{name}/.postgresql/{file}"), &fs::read(from).unwrap());
            }
            path
        };
        let key = PKey::private_key_from_pem(&fs::read(&holder.key).unwrap()).unwrap();
        let locked = key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), b"phrase");
        let revoked = ours.revoke(&server);
        let trusting = [
            ("root.crt", &ours.file),
            ("postgresql.crt", &holder.certificate),
            ("postgresql.key", &holder.key),
        ];
        let placeholders = vec![
            ("$PLAIN", servers[0].port.to_string()),
            ("$TLS", servers[1].port.to_string()),
            ("$DEAD", free_port().to_string()),
            ("$SOCKETS", sockets),
            ("$CA", ours.file.clone()),
            ("$STRANGER", stranger.file.clone()),
            ("$CERT", holder.certificate.clone()),
            ("$LOCKED_KEY", private("locked", &locked.unwrap())),
            ("$TRUSTING", home("trusting", &trusting)),
            ("$DOUBTING", home("doubting", &[("root.crt", &stranger.file)])),
            ("$REVOKING", home("revoking", &[("root.crt", &ours.file), ("root.crl", &revoked)])),
            ("$REVOKED", revoked),
            ("$OTHER_REVOKED", ours.revoke(&holder)),
        ];
        Servers { servers, placeholders, _files: (files, ours, stranger) }
    }

    pub fn psql(&self) -> PathBuf {
        self.servers[0].program("psql").get_program().into()
    }

    pub fn fill_in(&self, text: &str) -> String {
        self.placeholders
            .iter()
            .fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    pub fn default_variables(&self) -> [(String, String); 3] {
        [("HOME", "$SOCKETS"), ("PGHOST", "$SOCKETS"), ("PGPORT", "$DEAD")]
            .map(|(name, value)| (name.to_owned(), self.fill_in(value)))
    }

    /// Runs a client. If it succeeds, also returns its session as the server logged it: the user,
    /// the database, the application's name and the TLS version.
    pub fn observe(&self, client: impl FnOnce() -> Finished) -> (Finished, Option<String>) {
        let before = self.servers.each_ref().map(|server| server.log().len());
        let finished = client();
        let session = self.servers.iter().zip(before).find_map(|(server, before)| {
            let log = server.log();
            let session = log[before..].split_once("connection authorized: ")?.1.lines().next()?;
            let session =
                session.split(", cipher=").next()?.replace("=psql", "=wallet-identity-sync");
            Some(format!("port={} {session}", server.port))
        });
        let session = session.filter(|_| finished.code == Some(0));
        (finished, session)
    }
}
