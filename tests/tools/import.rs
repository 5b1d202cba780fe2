use serde_json::json;

use crate::support::daemon::Scratch;
use crate::support::events::{company, guid, user};
use crate::support::postgres::{Row, row};
use crate::support::process::Finished;
use crate::support::worker::{App, migrated};
use crate::tools::{REPLICA, counts, history, synced, tool};

const HEADER: &str = "user_id,last_name,first_name,middle_name,company_id,version";

fn users() -> String {
    let [anna, boris, vera, north] = [1, 2, 3, 7].map(guid);
    format!(
        "{HEADER}\n{anna},Иванова,Анна,Сергеевна,{north},5\n\
         {boris},\"О\"\"Нил\",Борис,,{north},1\n{vera},,,,,4\n"
    )
}

fn companies() -> String {
    format!("id,name,version\n{},Север,3\n", guid(7))
}

fn imported_rows() -> [Row; 3] {
    [
        row(1, 5, "Иванова Анна Сергеевна").agency(7).agency_name(3, "Север"),
        row(2, 1, "О\"Нил Борис").agency(7).agency_name(3, "Север"),
        row(3, 4, ""),
    ]
}

fn import(app: &App, users: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
    let scratch = Scratch::create();
    let companies = scratch.write("companies.csv", companies());
    let args = ["import", "--json", "--users", "-", "--companies", &companies];
    app.feed(&[&args, flags].concat(), users)
}

#[test]
fn every_agent_is_named_whichever_file_goes_first() {
    for order in [["--users", "--companies"], ["--companies", "--users"]] {
        let (app, db) = migrated();
        for flag in order {
            let file = if flag == "--users" { users() } else { companies() };
            app.feed(&["import", flag, "-"], file).succeeded();
        }
        assert_eq!(db.rows(), imported_rows());
    }
}

#[test]
fn a_dry_run_lists_the_differences_and_an_import_repairs_all_but_newer_rows() {
    let (app, db) = migrated();
    app.apply(&[user(1, 5).agency(7), user(3, 9), user(4, 1), company(7, 3, "Чужое")]);
    let before = db.dump();
    let audit = import(&app, users(), &["--dry-run"]);
    assert_eq!((audit.code, db.dump()), (Some(1), before));
    let expected = json!([
        {"user_id": guid(1), "kind": "different", "field": "display_name"},
        {"user_id": guid(2), "kind": "missing", "field": null},
        {"user_id": guid(3), "kind": "ahead", "field": "identity_user_version"},
    ]);
    assert_eq!(audit.json()["differences"], expected);
    assert_eq!(audit.json()["company_differences"][0]["company_id"], guid(7));
    assert_eq!(audit.json()["not_covered"], 1);

    assert_eq!(import(&app, users(), &[]).succeeded().json()["users_written"], 2);
    let [anna, boris, _] = imported_rows();
    assert_eq!(db.rows(), [anna, boris, row(3, 9, "User 3 v9"), row(4, 1, "User 4 v1")]);
}

#[test]
fn files_as_psql_and_spreadsheets_save_them_read_alike() {
    let (app, db) = migrated();
    import(&app, users(), &[]).succeeded();
    assert_eq!(db.rows(), imported_rows());
    let clean = users();
    let extra_column = clean.lines().map(|line| format!("x,{line},\"+7, 000\"\n")).collect();
    for file in [
        clean.replace(',', ";"),
        clean.replace('\n', "\r"),
        clean.replace(",,", ",\\N,").replace(',', "\t"),
        clean.replace(",,", ",NULL,"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n,,,,,\r\n")),
        format!("sep=;\nUsers, December\n{}", clean.replace(',', ";")),
        format!("{clean}(3 rows)\n"),
        clean.replace(HEADER, "ID,LastName,First Name,MIDDLE-NAME,\"CompanyId\",Version"),
        clean.trim_end().to_owned(),
        extra_column,
    ] {
        let audit = import(&app, &file, &["--dry-run"]);
        assert_eq!((audit.code, &audit.json()["ok"]), (Some(0), &json!(3)), "{file}: {audit:?}");
    }
}

#[test]
fn spaces_after_the_separators_are_not_taken_into_a_companys_name() {
    let (app, db) = migrated();
    let [padded, spaced, quoted] = [7, 8, 9].map(guid);
    let file =
        format!("id, name, version\n{padded}, Север, 1\n{spaced}, Юг,1\n{quoted}, \"Юг\", 1\n");
    let finished = app.feed(&["import", "--companies", "-"], file);
    let [odd, bad] = Vec::from_iter(finished.stderr.lines())[..] else { panic!("{finished:?}") };
    assert!(odd.contains("line 3: warning: this is the first name with a space at its edge"));
    assert!(bad.contains("line 4: a space comes before a quoted field"));
    let names = "SELECT name FROM wallet.identity_sync_companies ORDER BY company_id";
    assert_eq!(db.column::<String>(names), ["Север", " Юг"]);
}

#[test]
fn a_bad_row_is_reported_by_its_line_without_a_name_and_the_rest_load() {
    let (app, db) = migrated();
    let id = guid(9);
    let mut file = format!(
        "{}\r\nnobody,Тайнова,,,,1\r\n{id},\"Тай\nнова\",,,,0\n{id},Тайнова, Ева,,,,1\n\
         {id},Тайнова,,,,1.23E+11\n{id},",
        users()
    )
    .into_bytes();
    file.extend(b"\xd2\xe0\xe9,,,,1\n");
    file.extend(format!("{id},,,,,\"1\n{id},Тайнова,,,,1\n").bytes());
    let finished = import(&app, file, &[]);
    assert_eq!((finished.code, &finished.json()["invalid"]), (Some(1), &json!(6)), "{finished:?}");
    let expected = [
        "-: line 6: UserId is not a GUID",
        "-: line 7: Version is below 1",
        "-: line 9: it has 7 fields, and the header 6",
        "-: line 10: version has an exponent, so a spreadsheet may have rounded it",
        "-: line 11: last_name is not UTF-8; save the file as CSV in UTF-8",
        "-: line 12: a quote is never closed, so the rest of the file is not read",
    ];
    assert_eq!(Vec::from_iter(finished.stderr.lines()), expected);
    assert_eq!(db.rows(), imported_rows());
}

#[test]
fn a_file_that_cannot_be_a_dump_is_refused_before_anything_is_written() {
    let (app, db) = migrated();
    let before = db.dump();
    for (file, cause) in [
        (users().replace("middle_name", "patronymic"), "no header row with middle_name"),
        (users().replace("version", "version,Version"), "two columns for version"),
        (HEADER.to_owned(), "a header and no rows"),
        (String::new(), "it is empty"),
        (format!("{HEADER}\n\"{}", "x".repeat(9 << 20)), "line 2: the row is longer than 8 MiB"),
    ] {
        let refused = import(&app, file, &[]);
        assert_eq!(refused.code, Some(1));
        refused.assert_one_error_line(&[cause]);
    }
    assert_eq!(app.exec(&["import"]).code, Some(2));
    assert_eq!(app.feed(&["import", "--users", "-", "--companies", "-"], users()).code, Some(2));
    assert_eq!(db.dump(), before);
}

#[test]
fn a_dump_of_several_pages_in_any_order_loads_whole() {
    let (app, db) = migrated();
    let mut ids = Vec::from_iter(1..=35_000);
    fastrand::Rng::with_seed(0).shuffle(&mut ids);
    let file = |ids: &[u128]| {
        let lines = ids.iter().map(|id| format!("{},Имя{id},,,,1\n", guid(*id)));
        format!("{HEADER}\n{}", String::from_iter(lines))
    };
    import(&app, file(&ids[..20_000]), &[]).succeeded();
    let rest = import(&app, file(&ids), &[]).succeeded().json();
    assert_eq!([&rest["ok"], &rest["missing"], &rest["users_written"]], [20_000, 15_000, 15_000]);
    assert!(db.rows().into_iter().eq((1..=35_000).map(|id| row(id, 1, &format!("Имя{id}")))));
}

#[test]
#[ignore = "needs Kafka: run scripts/test"]
fn an_imported_version_is_no_drift_and_its_company_name_is_held_to() {
    let world = synced(&history());
    let file = format!("{}{},Новая,,,,1\n", users().replace("\"О\"\"Нил\"", "Петров"), guid(4));
    import(&world.app, file, &[]).succeeded();
    let sound = tool(&world, &["verify"]).succeeded();
    assert_eq!(
        counts(&sound),
        json!({"users": 4, "ok": 1, "ahead": 2, "not_covered": 1, "companies_unproven": 1})
    );

    world.db.execute(&format!(
        "UPDATE {REPLICA} SET company_name = 'WRONG' WHERE company_id IS NOT NULL"
    ));
    assert_eq!(tool(&world, &["verify"]).json()["different"], 2);
}
