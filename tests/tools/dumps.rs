//! Dumps as people really make them. Each is read exactly, or what is doubtful in it is refused.

use std::fs;

use serde_json::json;

use crate::support::events::{company, guid, user};
use crate::support::postgres::{Database, Postgres, row};
use crate::support::process::{Finished, parse_line};
use crate::support::worker::{App, migrated};
use crate::tools::csv;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/dumps");
const STORED: &str = "
    SELECT replica::text FROM wallet.user_display_replicas replica
    UNION ALL SELECT company::text FROM wallet.identity_sync_companies company ORDER BY 1";

/// A replica whose rows are right, and must stay as they are.
struct Seeded {
    app: App,
    db: Database,
    stored: Vec<String>,
}

impl Seeded {
    fn new() -> Seeded {
        let (app, db) = migrated();
        app.feed(&["import", "--companies", "-"], companies()).succeeded();
        app.feed(&["import", "--users", "-"], users()).succeeded();
        Seeded { stored: db.column(STORED), app, db }
    }

    #[track_caller]
    fn import(&self, flag: &str, file: impl AsRef<[u8]>) -> Finished {
        let finished = self.app.feed(&["import", "--json", flag, "-"], &file);
        let file = String::from_utf8_lossy(file.as_ref());
        assert_eq!(self.db.column::<String>(STORED), self.stored, "{file}{finished:?}");
        finished
    }

    #[track_caller]
    fn assert_refused(&self, flag: &str, file: String, cause: &str) {
        let finished = self.import(flag, &file);
        assert!(finished.code == Some(1) && finished.stderr.contains(cause), "{file}{finished:?}");
    }
}

fn users() -> String {
    fs::read_to_string(format!("{SAMPLES}/seed-users.csv")).unwrap()
}

fn companies() -> String {
    fs::read_to_string(format!("{SAMPLES}/seed-companies.csv")).unwrap()
}

/// `@1` to `@3` stand for the seeded companies.
fn with_ids(file: &str) -> String {
    file.replace('@', "10000000-0000-4000-8000-00000000000")
}

#[test]
fn no_sample_changes_a_right_row_and_each_ends_as_its_index_says() {
    let seeded = Seeded::new();
    let index = fs::read_to_string(format!("{SAMPLES}/index.jsonl")).unwrap();
    assert_eq!(index.lines().count(), 16);
    for case in index.lines().map(parse_line) {
        let text = |key| case.get(key).map_or("", |value| value.as_str().unwrap());
        let file = fs::read(format!("{SAMPLES}/{}", text("file"))).unwrap();
        let Finished { code, stderr, .. } = seeded.import(text("as"), file);
        let loads = code == Some(0) && stderr.is_empty();
        let is_refused = code == Some(1) && stderr.contains("-: ") && stderr.contains(text("says"));
        let holds = match text("expect") {
            "loads" => loads,
            "refused" => is_refused,
            "warned" => stderr.contains("warning"),
            "unchanged" => loads || is_refused,
            other => panic!("{other}"),
        };
        assert!(holds, "{case}: {code:?} {stderr}");
    }
}

#[test]
fn what_clients_write_around_the_rows_and_for_null_is_passed_over() {
    let (seeded, clean) = (Seeded::new(), users());
    let mut files = vec![
        format!("{clean}\n(4 rows affected)\n\nCompletion time: 2026-03-01T10:00:00+03:00\n"),
        format!("SET\n{clean}(затронуто строк: 4)\nВремя: 0,412 мс\n"),
        clean.replacen('\n', "\n-------,---------,----------,-----------,----------,-------\n", 1),
        clean.replace('\n', "\r\r\n"),
        clean.replace('\n', "\r"),
        clean.repeat(2),
    ];
    for null in ["\\N", "null", "[NULL]", "[null]", "(null)", "<null>", "\"NULL\""] {
        let filled = format!(",{null},");
        files.push(clean.replace(",,", &filled).replace(",,", &filled));
    }
    for file in files {
        let loaded = seeded.import("--users", &file).succeeded();
        assert_eq!((&loaded.json()["ok"], &*loaded.stderr), (&json!(4), ""), "{file}");
    }
}

#[test]
fn a_companies_file_with_two_readings_is_refused() {
    let seeded = Seeded::new();
    for (file, cause) in [
        ("id,name,version\n@1,\"Север,1\n@2,Диск 5\",2\n", "line 2: a quoted field has swallowed"),
        ("name,version,id\n\"Север,1,@1\nДиск 5\",2,@2\n", "line 2: a quoted field has swallowed"),
        (
            "id,name,version,note\n@1,Юг,1,\"a\n@2,Юг,2,b\"\n",
            "line 2: a quoted field has swallowed",
        ),
        ("id,name,version\n@1,\"Юг\" и К,1\n", "line 2: text follows a closing quote"),
        ("id,name,version\n@1,\"Юг\",1\n(1 row)\n", "line 2: the quotes around a name"),
        ("id,name,version\n@1,\"Юг\",1\n@2,АО \"Юг\",2\n", "line 2: the quotes around a name"),
        ("id\tname\tversion\n@1\t\"Юг\"\t1\n", "line 2: the quotes around a name"),
        ("id\tname\tversion\n@1\tЮг\\nСевер\t1\n", "(FORMAT csv, HEADER)"),
        ("id,name,version\n@1,\"??? \"\"?????\"\"\",1\n", "line 2: name has ? or U+FFFD"),
        ("id,name,version\n@1,\u{fffd}\u{fffd}-24,1\n", "line 2: name has ? or U+FFFD"),
        ("id;name;version\n@1;#ИМЯ?;1\n", "line 2: name holds a spreadsheet's error"),
        ("id;name;version\n@1;Юг;1,5E+01\n", "line 2: version has an exponent"),
        ("id;name;version\n1E+31;Юг;1\n", "line 2: company_id has an exponent"),
        ("id;name;version\n@1;Юг;1.000\n", "line 2: version may have a thousands separator"),
        ("id,name,version\n@1,[NULL],1\n", "line 2: Name is missing"),
        ("id,name,version\n@1,***,1\n@2,xxxx,2\n", "no name at all"),
        ("id,name,version\n@1,Юг,2\n@1,Север,2\n", "line 3: line 2 has the same id and version"),
        ("id,version,name\n@3,15,Дом", "line 2: it has no line end"),
        ("id,company_id,name,version\n@2,@2,Юг,9\n@3,@1,Юг,9\n", "line 3: id and company_id"),
        ("user_id,company_id,name,version\n@9,@1,Анна,3\n", "not a dump of companies"),
        ("id,name,last_name,version\n@1,Анна,Ли,3\n", "not a dump of companies"),
        ("\u{feff}\r\n", "it is empty"),
    ] {
        seeded.assert_refused("--companies", with_ids(file), cause);
    }
}

#[test]
fn a_users_file_that_has_lost_its_names_or_its_end_is_refused() {
    let (seeded, clean) = (Seeded::new(), users());
    let masked = |mask: &str| {
        let letter = |c: char| c.is_alphabetic() && c != 'a';
        let (header, rows) = clean.split_once('\n').unwrap();
        format!("{header}\n{}", rows.replace("Sample,Mary", "Ли,Ян").replace(letter, mask))
    };
    let cut = "id,version,last_name,first_name,middle_name,company_id\n\
               a0000000-0000-4000-8000-000000000002,12,Примеров,Пётр,,";
    for (file, cause) in [
        (masked("*"), "no name at all"),
        (masked("x"), "no name at all"),
        (masked("\u{fffd}"), "line 2: last_name has ? or U+FFFD"),
        (clean.replace("Sample,Mary,", "Sample,????,"), "line 4: first_name has ? or U+FFFD"),
        (clean.replace("Sample,Mary,", "?,?,"), "line 4: the name has ? or U+FFFD"),
        (cut.to_owned(), "line 2: it has no line end"),
    ] {
        seeded.assert_refused("--users", file, cause);
    }
}

#[test]
fn a_row_that_equals_what_is_stored_is_never_bad() {
    let (app, db) = migrated();
    let stored = [user(1, 1).named("??"), user(2, 1).named("? ?"), company(7, 1, "???")];
    app.apply(&stored);
    let users = format!("{}{},?,?,,,1\n", csv(&stored[..1]), guid(2));
    for (flag, file) in [("--users", users), ("--companies", csv(&stored[2..]))] {
        assert_eq!(app.feed(&["import", flag, "-"], file).succeeded().stderr, "");
    }
    assert_eq!(db.rows(), [row(1, 1, "??"), row(2, 1, "? ?")]);
}

#[test]
fn a_dump_of_purges_loads_when_their_versions_are_new() {
    let Seeded { app, db, .. } = Seeded::new();
    let masked = fs::read_to_string(format!("{SAMPLES}/u-names-masked.csv")).unwrap();
    let purges = masked.replace(",,,,,", ",,,,,9");
    assert_eq!(app.feed(&["import", "--users", "-"], purges).succeeded().stderr, "");
    assert_eq!(Vec::from_iter(db.rows().into_iter().map(|row| row.display_name)), [""; 4]);
}

#[test]
fn names_decoded_twice_are_counted_as_changes_at_their_own_version() {
    let Seeded { app, .. } = Seeded::new();
    for (flag, clean) in [("--users", users()), ("--companies", companies())] {
        let garbled = String::from_iter(clean.bytes().map(char::from));
        for flags in [&["--dry-run"][..], &[]] {
            let finished = app.feed(&[&["import", "--json", flag, "-"], flags].concat(), &garbled);
            assert_eq!(finished.json()["changed_at_own_version"], 3, "{finished:?}");
            finished.assert_one_error_line(&["at their own version: 3"]);
        }
    }
}

#[test]
fn random_names_come_back_exactly_from_the_manuals_psql_command() {
    const PIECES: [&str; 20] = [
        "\"", "\"\"", ",", ";", "\t", "\n", "\r", "\r\n", " ", "\\", "\\N", "\\.", "\\t", "?", "'",
        "NULL", "(1 row)", "\u{feff}", "\u{a0}", "🏠",
    ];
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/tools.md")).unwrap();
    let command = page.split('"').find(|text| text.starts_with("\\copy")).unwrap();
    let (app, db) = migrated();
    db.execute("CREATE TABLE companies (id uuid, name text, version bigint)");
    let mut rng = fastrand::Rng::with_seed(19);
    for (version, options) in [(1, ""), (2, ", DELIMITER ';'"), (3, ", FORCE_QUOTE *")] {
        let mut random_name = || {
            let mut pieces = Vec::from_iter((0..rng.usize(..6)).map(|_| PIECES[rng.usize(..20)]));
            pieces.insert(rng.usize(..=pieces.len()), "Ёж");
            pieces.concat()
        };
        let names = Vec::from_iter((0..1_000).map(|_| random_name()));
        let ids = Vec::from_iter((1..=1_000).map(guid));
        db.execute("TRUNCATE companies");
        let fill = "INSERT INTO companies SELECT unnest($1::text[])::uuid, unnest($2::text[]), $3";
        db.connect().execute(fill, &[&ids, &names, &i64::from(version)]).unwrap();

        let command = command.replace("'companies.csv'", "STDOUT");
        let command = command.replace("HEADER", &format!("HEADER{options}"));
        let psql = Postgres::shared().program("psql").args([&db.url, "-Xc", &command]).output();
        let loaded = app.feed(&["import", "--companies", "-"], psql.unwrap().stdout).succeeded();
        loaded.assert_one_error_line(&["the first name with a space at its edge"]);
        let stored = "SELECT name FROM wallet.identity_sync_companies ORDER BY company_id";
        assert_eq!(db.column::<String>(stored), names);
    }
}
