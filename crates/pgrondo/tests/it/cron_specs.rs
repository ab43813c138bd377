use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::installed::{Installed, assert_says};

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

async fn instants(
    it: &Installed,
    spec: &str,
    zone: &str,
    count: usize,
    after: Timestamp,
) -> Vec<Timestamp> {
    let found = it
        .db
        .next_instants(spec, zone, count as u32, Some(after))
        .await;
    found.unwrap_or_else(|error| panic!("{spec}: {error}"))
}

#[tokio::test]
async fn each_form_of_spec_gives_the_instants_that_it_names() {
    let it = Installed::new().await;
    // A Wednesday.
    let after = at("2025-01-01T00:00:00.5Z");
    for (spec, expected) in [
        ("* * * * *", ["2025-01-01T00:01", "2025-01-01T00:02"]),
        (
            "*/20 * * * * *",
            ["2025-01-01T00:00:20", "2025-01-01T00:00:40"],
        ),
        (
            " 5/30\t9-17/4 * * ? ",
            ["2025-01-01T09:05", "2025-01-01T09:35"],
        ),
        (
            "0 0 * FEB,march Fri-Sun",
            ["2025-02-01T00:00", "2025-02-02T00:00"],
        ),
        ("0 0 * * 7", ["2025-01-05T00:00", "2025-01-12T00:00"]),
        ("0 0 L * *", ["2025-01-31T00:00", "2025-02-28T00:00"]),
        ("0 0 L-2 * *", ["2025-01-29T00:00", "2025-02-26T00:00"]),
        ("0 0 * * friL", ["2025-01-31T00:00", "2025-02-28T00:00"]),
        ("0 0 * 2 mon#5", ["2044-02-29T00:00", "2072-02-29T00:00"]),
        ("0 0 29 2 *", ["2028-02-29T00:00", "2032-02-29T00:00"]),
        ("0 0 2 * mon", ["2025-01-02T00:00", "2025-01-06T00:00"]),
        ("@hourly", ["2025-01-01T01:00", "2025-01-01T02:00"]),
        ("@Daily", ["2025-01-02T00:00", "2025-01-03T00:00"]),
        ("@weekly", ["2025-01-05T00:00", "2025-01-12T00:00"]),
        ("@monthly", ["2025-02-01T00:00", "2025-03-01T00:00"]),
        ("@yearly", ["2026-01-01T00:00", "2027-01-01T00:00"]),
        ("@every 90s", ["2025-01-01T00:01:30", "2025-01-01T00:03"]),
        (
            "@every 100ms",
            ["2025-01-01T00:00:00.6", "2025-01-01T00:00:00.7"],
        ),
    ] {
        let expected = expected.map(|time| at(&format!("{time}Z")));
        assert_eq!(
            instants(&it, spec, "UTC", 2, after).await,
            expected,
            "{spec}"
        );
    }
}

#[tokio::test]
async fn a_bad_spec_is_refused_with_its_cause() {
    let it = Installed::new().await;
    for (spec, words) in [
        ("", "is empty"),
        ("  ", "needs 5 fields"),
        ("* * * *", "needs 5 fields"),
        ("90s", "@every 90s"),
        ("60 * * * *", "minute field takes 0 to 59"),
        ("0 99999999999 * * *", "hour field takes 0 to 23"),
        ("0 0 0 * *", "day of month field takes 1 to 31"),
        ("0 0 * jum *", "a name such as feb"),
        ("0 0 * * 8", "day of week field"),
        ("0 0 * * mon#6", "cannot hold"),
        ("1,,2 * * * *", "cannot hold"),
        ("*/0 * * * *", "a step in the minute field"),
        ("*/90 * * * *", "@every 90m"),
        ("0 22-2 * * *", "22-23,0-2"),
        ("0 0 30 2 *", "never comes"),
        ("0 0 31 4,6 *", "never comes"),
        ("0 0 L-30 2 *", "never comes"),
        ("@reboot", "The words are"),
        ("@every soon", "must be a duration"),
        ("@every 0s", "at least 100ms"),
    ] {
        let error = it.db.next_instants(spec, "UTC", 1, None).await.unwrap_err();
        assert_eq!(error.sqlstate(), Some("22023"), "{spec}");
        assert_says(error, words);
    }
}

#[tokio::test]
async fn only_real_zones_are_taken_and_the_nearest_is_suggested() {
    let it = Installed::new().await;
    for zone in [
        "UTC",
        "Etc/UTC",
        "europe/berlin",
        "Etc/GMT-3",
        "America/Argentina/La_Rioja",
        "America/Port-au-Prince",
    ] {
        it.db.next_instants("@daily", zone, 1, None).await.unwrap();
    }
    for (zone, words) in [
        ("Europe/Berln", r#"did you mean "Europe/Berlin""#),
        ("New York", r#"did you mean "America/New_York""#),
        ("PST", r#"did you mean "America/Los_Angeles""#),
        ("CET", r#"did you mean "Europe/Berlin""#),
        ("EST5EDT", r#"did you mean "America/New_York""#),
        ("UTC+3", r#"did you mean "Etc/GMT-3""#),
        ("-05:00", r#"did you mean "Etc/GMT+5""#),
        ("Europe/Berlin+1", "unknown time zone"),
        ("Etc/GMT+15", "unknown time zone"),
    ] {
        assert_says(
            it.db
                .next_instants("@daily", zone, 1, None)
                .await
                .unwrap_err(),
            words,
        );
    }
}

fn random_field(rng: &mut fastrand::Rng, low: u32, high: u32, special: &[&str]) -> String {
    let item = |rng: &mut fastrand::Rng| {
        let first = rng.u32(low..high);
        let last = rng.u32(first + 1..=high);
        match rng.u8(..4) {
            0 => format!("{first}-{last}"),
            1 => format!("{first}-{last}/{}", rng.u32(1..=5)),
            _ => first.to_string(),
        }
    };
    match rng.u8(..7) {
        0 | 1 => "*".to_owned(),
        2 => format!("*/{}", rng.u32(2..=6)),
        3 => format!("{},{}", item(rng), item(rng)),
        4 if !special.is_empty() => special[rng.usize(..special.len())].to_owned(),
        _ => item(rng),
    }
}

#[tokio::test]
async fn random_specs_agree_with_another_implementation() {
    let it = Installed::new().await;
    let rng = &mut fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let spec = [
            random_field(rng, 0, 59, &[]),
            random_field(rng, 0, 59, &[]),
            random_field(rng, 0, 23, &[]),
            random_field(rng, 1, 29, &["L", "15,L"]),
            random_field(rng, 1, 12, &["JAN-MAR", "dec"]),
            random_field(rng, 0, 6, &["5L", "1#2", "SUN#5", "MON-FRI", "7"]),
        ]
        .join(" ");
        let after = Timestamp::from_second(rng.i64(1_600_000_000..2_000_000_000)).unwrap();
        let oracle = croner::Cron::from_str(&spec).unwrap();
        let expected = oracle
            .iter_after(after.to_zoned_datetime(TimeZone::UTC))
            .take(5);
        let expected: Vec<_> = expected.map(|time| time.timestamp()).collect();
        assert_eq!(
            instants(&it, &spec, "UTC", 5, after).await,
            expected,
            "{spec} after {after}"
        );
    }
}

/// Watches the clock a quarter of an hour at a time. A spec with a wildcard fires whenever the clock
/// shows a match. Fixed times fire when the clock first reaches or passes them.
fn by_watching_the_clock(
    spec: &str,
    zone: &TimeZone,
    start: Timestamp,
    quarters: i32,
) -> Vec<Timestamp> {
    let quarter = SignedDuration::from_mins(15);
    let cron = croner::Cron::from_str(spec).unwrap();
    let fixed = !spec.split(' ').take(2).any(|field| field.contains('*'));
    let matches =
        |wall: jiff::civil::DateTime| cron.is_time_matching(&wall.in_tz("UTC").unwrap()).unwrap();
    let mut reached = zone.to_datetime(start);
    let fires = |now: &Timestamp| {
        let wall = zone.to_datetime(*now);
        let mut passed = false;
        while reached < wall {
            reached += quarter;
            passed |= matches(reached);
        }
        if fixed { passed } else { matches(wall) }
    };
    (1..=quarters)
        .map(|n| start + quarter * n)
        .filter(fires)
        .collect()
}

#[tokio::test]
async fn instants_around_clock_changes_agree_with_watching_the_clock() {
    let it = Installed::new().await;
    for (zone, day_before) in [
        ("America/Los_Angeles", "2021-03-13"),
        ("America/Los_Angeles", "2021-11-06"),
        ("Europe/Berlin", "2021-03-27"),
        ("Europe/Berlin", "2021-10-30"),
        // By half an hour.
        ("Australia/Lord_Howe", "2021-04-02"),
        ("Australia/Lord_Howe", "2021-10-01"),
        // At midnight.
        ("America/Santiago", "2021-04-03"),
        ("America/Santiago", "2021-09-04"),
        // A whole day was left out.
        ("Pacific/Apia", "2011-12-29"),
    ] {
        let start = at(&format!("{day_before}T00:00Z"));
        for spec in [
            "0 * * * *",
            "*/15 * * * *",
            "*/30 1,2 * * *",
            "30 */2 * * *",
            "0 0 * * *",
            "0 2 * * *",
            "30 1,13 * * *",
            "15,45 1-3 * * *",
            "30 23 * * *",
            "30 2 * * 0,5",
        ] {
            let expected =
                by_watching_the_clock(spec, &TimeZone::get(zone).unwrap(), start, 4 * 24 * 4);
            let found = instants(&it, spec, zone, expected.len(), start).await;
            assert!(!found.is_empty());
            assert_eq!(found, expected, "{spec} in {zone}");
        }
    }
    // From afar, across both changes, and from within the repeated hour.
    let zone = "America/Los_Angeles";
    let found = instants(&it, "30 1 7 11 *", zone, 2, at("2021-01-01T00:00Z")).await;
    assert_eq!(
        found,
        [at("2021-11-07T01:30-07:00"), at("2022-11-07T01:30-08:00")]
    );
    let found = instants(&it, "30 2 14 3 *", zone, 1, at("2020-04-01T00:00Z")).await;
    assert_eq!(found, [at("2021-03-14T03:00-07:00")]);
    let found = instants(&it, "30 1 * * *", zone, 1, at("2021-11-07T01:10-08:00")).await;
    assert_eq!(found, [at("2021-11-08T01:30-08:00")]);
}
