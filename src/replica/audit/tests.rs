use chrono::{DateTime, TimeDelta, Utc};
use uuid::Uuid;

use super::{Coverage, Entry, History, Place, StoredRow};
use crate::replica::{Company, DisplayName, Row, Snapshot, UserId, UserSnapshot, Version};

const WHOLE: Coverage =
    Coverage { has_gaps: false, since: Some(DateTime::UNIX_EPOCH), unreadable_since: None };

fn second(seconds: i64) -> DateTime<Utc> {
    DateTime::UNIX_EPOCH + TimeDelta::seconds(seconds)
}

/// An applied event that happened at `time`, in seconds. A clone of it is a redelivery.
fn upsert(version: i64, name: &str, time: i64) -> Entry {
    let (id, display_name) = (UserId(Uuid::max()), DisplayName::new(name));
    let snapshot = UserSnapshot { id, display_name, company: None, version: Version(version) };
    Entry {
        snapshot: Some(Snapshot::User(snapshot)),
        time: second(time),
        fingerprint: (time * 100 + version) as u64,
        ..Entry::default()
    }
}

fn row(version: i64, name: &str, written: i64) -> StoredRow {
    let (display_name, guard) = (DisplayName::new(name), Some(Version(version)));
    let row = Row { display_name, guard, company: Company::default() };
    StoredRow { row, created_at: second(written), updated_at: second(written) }
}

fn history(entries: &[Entry]) -> History {
    let place = |(offset, entry): (i64, &Entry)| Entry {
        place: Place { offset, ..entry.place },
        ..entry.clone()
    };
    History::of((0..).zip(entries).map(place).collect())
}

fn judge(row: &StoredRow, entries: &[Entry]) -> &'static str {
    super::user(Some(row), &history(entries), WHOLE).label()
}

#[test]
fn a_regression_is_a_different_upsert_that_happened_over_a_minute_after_the_guards() {
    let (stored, holder) = (row(5, "A", 100), upsert(5, "A", 100));
    for (last, expected) in [
        (upsert(3, "B", 161), "regressed"),
        (upsert(5, "B", 161), "regressed"),
        (upsert(3, "A", 161), "regressed"),
        (upsert(3, "B", 160), "ok"),
        (upsert(3, "B", 50), "ok"),
        (upsert(5, "A", 999), "ok"),
        (Entry { is_in_flight: true, ..upsert(3, "B", 161) }, "in_flight"),
    ] {
        assert_eq!(judge(&stored, &[holder.clone(), last.clone()]), expected, "{last:?}");
    }
}

#[test]
fn a_redelivery_neither_makes_nor_hides_a_regression() {
    let (first, second) = (upsert(1, "A", 0), upsert(5, "B", 10));
    // Without a time of its own, it takes its new record's.
    let again = Entry { time: first.time + TimeDelta::hours(1), ..first.clone() };
    assert_eq!(judge(&row(5, "B", 10), &[first.clone(), second.clone(), again.clone()]), "ok");

    let history = history(&[first, second, upsert(3, "", 500), again, upsert(2, "C", 5)]);
    let settlement = history.settlement(None).unwrap();
    assert_eq!(settlement.snapshot.version(), Version(3));
    assert_eq!(settlement.overruled, [Place { partition: 0, offset: 1 }]);
}

#[test]
fn an_overruled_record_stays_overruled_when_it_is_delivered_again() {
    let absurd = upsert(99, "A", 0);
    let entries = [Entry { is_superseded: true, ..absurd.clone() }, upsert(3, "", 500), absurd];
    assert_eq!(judge(&row(3, "", 900), &entries), "ok");
    assert_eq!(judge(&row(99, "A", 900), &entries), "regressed");
    assert_eq!(history(&entries).overruled.len(), 2);
}

#[test]
fn across_partitions_the_later_record_is_the_one_published_later() {
    let on = |partition, entry: Entry| Entry {
        place: Place { partition, offset: 0 },
        published_at: entry.time,
        ..entry
    };
    let entries = [on(0, upsert(3, "", 500)), on(1, upsert(5, "A", 0))];
    assert_eq!(judge(&row(5, "A", 0), &entries), "regressed");
}

#[test]
fn a_version_above_the_topics_is_drift_unless_its_record_may_have_been_deleted() {
    let (stored, held) = (row(5, "A", 100), upsert(3, "B", 90));
    assert_eq!(judge(&stored, std::slice::from_ref(&held)), "ahead");
    assert_eq!(judge(&stored, &[Entry { may_follow_deleted: true, ..held }]), "not_covered");
    assert_eq!(
        judge(&stored, &[Entry { may_follow_deleted: true, ..upsert(3, "B", 161) }]),
        "regressed"
    );

    let alone = |coverage| super::user(Some(&stored), &History::default(), coverage).label();
    assert_eq!(alone(WHOLE), "ahead");
    assert_eq!(alone(Coverage { has_gaps: true, ..WHOLE }), "not_covered");
    assert_eq!(alone(Coverage { since: Some(second(101)), ..WHOLE }), "not_covered");
}

#[test]
fn only_a_new_upsert_makes_up_for_an_invalid_record() {
    let (stored, valid, invalid) = (row(1, "A", 0), upsert(1, "A", 0), Entry::default());
    assert_eq!(judge(&stored, &[invalid.clone(), valid.clone()]), "ok");
    assert_eq!(judge(&stored, &[valid.clone(), invalid.clone()]), "dead_lettered");
    assert_eq!(judge(&stored, &[valid.clone(), invalid, valid]), "dead_lettered");
}
