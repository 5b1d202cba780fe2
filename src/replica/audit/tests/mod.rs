mod closed_loop;

use chrono::{DateTime, TimeDelta, Utc};
use uuid::Uuid;

use super::*;
use crate::record::{Place, Source};
use crate::replica::{DisplayName, Key, Snapshot, UserId, UserSnapshot, Version};

fn second(seconds: i64) -> DateTime<Utc> {
    DateTime::UNIX_EPOCH + TimeDelta::seconds(seconds)
}

fn whole() -> Coverage {
    Coverage { since: Some(DateTime::UNIX_EPOCH), ..Coverage::default() }
}

fn snapshot(version: i64, name: &str) -> Snapshot {
    let (id, display_name) = (UserId(Uuid::max()), DisplayName::new(name));
    Snapshot::User(UserSnapshot { id, display_name, company: None, version: Version(version) })
}

/// An applied event that says that it happened at `time`, in seconds.
fn upsert(version: i64, name: &str, time: i64) -> Entry {
    let (snapshot, time) = (Some(snapshot(version, name)), second(time));
    Entry { snapshot, time, published_at: time, has_own_time: true, ..Entry::default() }
}

fn judge(coverage: Coverage, (version, name): (i64, &str), entries: &[Entry]) -> Judgement {
    let (snapshot, created_at) = (snapshot(version, name), second(100));
    let place =
        |(offset, it): (i64, &Entry)| Entry { place: Place { offset, ..it.place }, ..it.clone() };
    let evidence = Evidence {
        held: Some(Held { snapshot, has_stray_company: false, created_at, updated_at: created_at }),
        entries: (0..).zip(entries).map(place).collect(),
        ..Evidence::new(Key { source: Source::User, id: Uuid::max() })
    };
    Judgement::by_topic(evidence, coverage)
}

fn finding(row: (i64, &str), entries: &[Entry]) -> &'static str {
    judge(whole(), row, entries).finding.label()
}

#[test]
fn a_regression_is_a_different_upsert_that_happened_over_a_minute_after_the_guards() {
    for (last, expected) in [
        (upsert(3, "B", 161), "regressed"),
        (upsert(5, "B", 161), "regressed"),
        (upsert(3, "A", 161), "regressed"),
        (upsert(3, "B", 160), "ok"),
        (upsert(3, "B", 50), "ok"),
        (upsert(5, "A", 999), "ok"),
        (Entry { is_in_flight: true, ..upsert(3, "B", 161) }, "in_flight"),
    ] {
        assert_eq!(finding((5, "A"), &[upsert(5, "A", 100), last.clone()]), expected, "{last:?}");
    }
}

#[test]
fn a_regression_is_certain_only_if_both_events_carry_their_own_time() {
    let remedy = |first, last| {
        let holder = Entry { has_own_time: first, ..upsert(5, "A", 100) };
        judge(whole(), (5, "A"), &[holder, Entry { has_own_time: last, ..upsert(3, "B", 500) }])
            .remedy(true)
    };
    assert_eq!(remedy(true, true), Some(Remedy::AcceptLatest));
    assert_eq!([remedy(true, false), remedy(false, true)], [Some(Remedy::ImportDump); 2]);
}

#[test]
fn a_regression_is_not_accepted_while_a_record_that_was_not_understood_may_follow_it() {
    let ignored = Entry { snapshot: None, is_ignored: true, ..upsert(4, "A", 900) };
    let entries = [upsert(5, "A", 100), upsert(3, "B", 500), ignored];
    let keyless = Coverage { has_unknown_keys: true, ..whole() };
    for (coverage, entries) in [(whole(), &entries[..]), (keyless, &entries[..2])] {
        assert_eq!(judge(coverage, (5, "A"), entries).remedy(true), Some(Remedy::ImportDump));
    }
}

#[test]
fn a_repeat_neither_makes_nor_hides_a_regression() {
    let (first, holder) = (Entry { message: 8, ..upsert(1, "A", 0) }, upsert(5, "B", 10));
    let (same_content, same_id) =
        (upsert(1, "A", 900), Entry { message: 8, ..upsert(2, "C", 900) });
    let mut entries = vec![first, holder, same_content, same_id];
    assert_eq!(finding((5, "B"), &entries), "ok");

    entries.insert(2, upsert(3, "", 500));
    let judgement = judge(whole(), (5, "B"), &entries);
    assert_eq!(judgement.last().unwrap().version(), Some(Version(3)));
}

#[test]
fn a_record_that_an_earlier_release_overruled_stays_overruled_when_it_is_delivered_again() {
    let absurd = upsert(99, "A", 0);
    let entries = [Entry { is_superseded: true, ..absurd.clone() }, upsert(3, "", 500), absurd];
    assert_eq!([finding((3, ""), &entries), finding((99, "A"), &entries)], ["ok", "regressed"]);
}

#[test]
fn across_partitions_the_later_record_is_the_one_published_later() {
    let on = |partition, entry| Entry { place: Place { partition, offset: 0 }, ..entry };
    assert_eq!(
        finding((5, "A"), &[on(0, upsert(3, "", 500)), on(1, upsert(5, "A", 0))]),
        "regressed"
    );
}

#[test]
fn a_version_above_the_topics_is_lowered_only_if_nothing_can_be_missing_from_the_topic() {
    let (held, ignored) = (upsert(3, "B", 90), Entry { is_ignored: true, ..Entry::default() });
    let advice = |coverage, entries: &[Entry]| {
        let judgement = judge(coverage, (5, "A"), entries);
        (judgement.finding.label(), judgement.remedy(true).unwrap())
    };
    let lossy = Coverage { has_gaps: true, ..whole() };
    let younger = Coverage { since: Some(second(101)), ..whole() };
    let only = std::slice::from_ref(&held);
    assert_eq!(advice(whole(), only), ("ahead", Remedy::AcceptLatest));
    for coverage in [lossy, younger, Coverage { has_unknown_keys: true, ..whole() }] {
        assert_eq!(advice(coverage, only), ("ahead", Remedy::ImportDump));
    }
    assert_eq!(advice(whole(), &[held, ignored]), ("ahead", Remedy::ImportDump));
    assert_eq!(advice(whole(), &[]), ("ahead", Remedy::ImportDump));
    assert_eq!(
        [advice(lossy, &[]), advice(younger, &[])],
        [("not_covered", Remedy::CompareWithDump); 2]
    );
}

#[test]
fn only_a_new_upsert_makes_up_for_an_invalid_record() {
    let (valid, invalid) = (upsert(2, "A", 0), Entry::default());
    assert_eq!(finding((2, "A"), &[invalid.clone(), valid.clone()]), "ok");
    assert_eq!(finding((2, "A"), &[valid.clone(), invalid.clone()]), "dead_lettered");
    assert_eq!(
        finding((2, "A"), &[valid.clone(), invalid, upsert(1, "B", 0), valid]),
        "dead_lettered"
    );
}

#[test]
fn a_record_without_its_own_time_is_not_written_over_a_settled_key() {
    for version in [1, 2] {
        let copy = Entry { has_own_time: false, ..upsert(version, "Old", 110) };
        let mut evidence = judge(whole(), (1, "New"), &[copy]).evidence;
        evidence.settled_as_of = Some(second(100));
        assert_eq!(Judgement::by_topic(evidence, whole()).remedy(true), Some(Remedy::ImportDump));
    }
}

#[test]
fn a_noted_record_fills_a_blank_name_only_if_no_purge_can_have_expired() {
    let remedy = |coverage| {
        let mut evidence = judge(coverage, (4, ""), &[upsert(5, "A", 200)]).evidence;
        evidence.note = Some(Box::new(Note {
            outdated_up_to: Some(Version(4)),
            reason: NoteReason::ReusedMessageId,
            version: Some(Version(5)),
            topic_id: Uuid::nil(),
            place: evidence.entries[0].place,
            time: second(200),
            noted_at: second(201),
        }));
        Judgement::by_topic(evidence, coverage).remedy(true)
    };
    assert_eq!(remedy(whole()), Some(Remedy::Resync));
    assert_eq!(remedy(Coverage { has_gaps: true, ..whole() }), Some(Remedy::ImportDump));
}
