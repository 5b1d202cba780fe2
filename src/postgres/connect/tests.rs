//! What a string means, where no server is needed. tests/connections compares the rest with psql.

use super::ssl::Mode;
use super::{Access, Target};

fn parse(text: &str, variables: &[(&str, &str)]) -> anyhow::Result<Target> {
    let variable =
        |name: &str| variables.iter().find(|(it, _)| *it == name).map(|(_, it)| it.to_string());
    Target::parse_in(text, Access::Write, &variable, None)
}

fn servers(target: &Target) -> String {
    Vec::from_iter(target.servers.iter().map(ToString::to_string)).join(" ")
}

#[test]
fn hosts_and_ports_are_paired_as_in_libpq() {
    for (text, port_variable, expected) in [
        ("postgres://db", None, "db:5432"),
        ("postgres://db", Some("7"), "db:7"),
        ("postgres://db:1", Some("7"), "db:1"),
        ("postgres://db:1/x?port=2", None, "db:2"),
        ("postgres://a:1,b/x", None, "a:1 b:5432"),
        ("postgres://a,b/x", Some("7"), "a:5432 b:5432"),
        ("postgres://a,b/x?port=6432", None, "a:6432 b:6432"),
        ("postgres://a/x?host=b", None, "b:5432"),
        ("postgres://[::1]:1,[fe80::1%25eth0]/x", None, "::1:1 fe80::1%eth0:5432"),
        ("postgres://%2Frun%2Fpg/x", None, "/run/pg:5432"),
        ("host=a,b port=1,2", None, "a:1 b:2"),
        ("host=a host=b port=''", Some("7"), "b:5432"),
        ("host=a,b hostaddr=,192.0.2.1", None, "a:5432 b:5432 at 192.0.2.1"),
        ("host=/run/pg hostaddr=192.0.2.1", None, "192.0.2.1:5432"),
    ] {
        let variables = Vec::from_iter(port_variable.map(|port| ("PGPORT", port)));
        assert_eq!(servers(&parse(text, &variables).unwrap()), expected, "{text}");
    }
}

#[test]
fn a_password_is_read_whole() {
    for (text, expected) in [
        ("postgres://u:a%40b%2F@db/x", "a@b/"),
        ("postgres://u:a:b?c#d@db/x", "a:b?c#d"),
        ("postgres://u:a/b+c=@db/x", "a/b+c="),
        ("postgres://u:12/ab@db/x", "12/ab"),
        ("postgres://u:ab/cd@db", "ab/cd"),
        ("postgres://db:5432/x?fallback_application_name=&password=a@b/c", "a@b/c"),
        ("postgres://u:100%@db/x", "100%"),
        ("postgres://db/x?user=u&password=a@b==", "a@b=="),
        (r"host=db password='a \'b\\ sslmode=disable'", r"a 'b\ sslmode=disable"),
        (r"host=db password=a\ b;port=1", "a b;port=1"),
    ] {
        let target = parse(text, &[("PGPASSWORD", "other")]).unwrap();
        assert_eq!(target.session.get_password(), Some(expected.as_bytes()), "{text}");
        assert_eq!((servers(&target).as_str(), target.ssl.mode), ("db:5432", Mode::Prefer));
    }
}

#[test]
fn a_refusal_names_the_cause_and_no_part_of_the_password() {
    for (text, cause) in [
        ("host=db;port=5432;username=u;password=S3cret", "Npgsql"),
        ("Server=db; User Id=u; Password=S3cret; SSL Mode=Require", "Npgsql"),
        ("Password=S3cret;Host=db", "Npgsql"),
        ("jdbc:postgresql://db/x?user=u&password=S3cret", "JDBC"),
        ("postgres://u:S3@cret@db/x", "%40"),
        ("postgres://u:S3@cret/a@db/x", "%40"),
        ("postgres://u:S3@db?cret=@db/x", "not shown"),
        ("postgres://db?password=S3@cret", "%40"),
        ("postgres://u:/S3?cret=@db/x", "not shown"),
        ("postgres://u:1/S3cret@db", "%40"),
        ("postgres://u:S3cret/x", "port"),
        ("postgres://u@db/x&password=S3cret", "dbname runs on"),
        ("postgres://u@db/x?password=S3&cret=1", "not shown"),
        ("postgres://u@db/x?password=S3&cret", "no ="),
        ("postgres://u:S3cret@db/x?application_name=a;sslmode=require", "second ="),
        ("postgres://u:S3cret@db/x?currentSchema=wallet", "currentSchema"),
        ("postgres://u:S3cret%00@db/x", "NUL"),
        ("postgres://u:S3cret@/x", "no host"),
        ("postgresql+psycopg://u:S3cret@db/x", "postgres://USER"),
        ("host=u:S3cret@db", "host: expected"),
        ("host=db user= password=S3cret", "user runs on"),
        ("host=db password=S3 cret", "quotes"),
        ("host=db password=S3 cret=1", "not shown"),
        ("host=db password='S3cret", "closing quote"),
        ("host=db sslmode=S3cret", "sslmode"),
        ("host=db password=S3cret service=wallet", "service is not supported"),
        ("host=a,b,c port=1,2", "one for each host"),
        ("cret=", "not shown"),
    ] {
        let error = format!("{:#}", parse(text, &[]).err().expect(text));
        assert!(error.contains(cause), "{text}: {error}");
        assert!(!error.contains("S3") && !error.contains("cret"), "{text}: {error}");
    }
}

#[test]
fn no_string_makes_the_parser_panic() {
    const PARTS: [&str; 20] = [
        "postgres://",
        "host",
        "port",
        "password",
        "sslmode",
        "=",
        "'",
        "\\",
        " ",
        "@",
        ":",
        "/",
        "?",
        "&",
        ",",
        "[",
        "]",
        "%",
        "я",
        "1",
    ];
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let start = ["postgres://", "host="][random.usize(..2)];
        let rest = (0..random.usize(..10)).map(|_| PARTS[random.usize(..PARTS.len())]);
        accepted += u32::from(parse(&(start.to_owned() + &String::from_iter(rest)), &[]).is_ok());
    }
    assert!(accepted > 1_000, "{accepted}");
}
