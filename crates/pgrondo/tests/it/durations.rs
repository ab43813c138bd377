use std::time::Duration;

use pgrondo::duration::{format, parse};
use pgrondo_harness::Scratch;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::seeded::seeded;

#[test]
fn a_bad_duration_names_its_fault() {
    for (text, fault) in [
        ("", "a number is missing"),
        ("soon", "a number is missing"),
        ("-5s", "negative"),
        ("1h30", "a unit is missing"),
        ("1,5h", "a unit is missing"),
        ("1 month", "the units are"),
        ("1.2.3s", "malformed"),
        (
            "99999999999999999999999999999999999999999999w",
            "longer than",
        ),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(fault) && error.contains("1h30m"), "{error}");
    }
}

#[tokio::test]
async fn the_library_and_the_sql_functions_read_the_same_durations() {
    let scratch = Scratch::new().await;
    let client = pgrondo::Client::connect(scratch.url()).await.unwrap();
    client.migrate().await.unwrap();
    let mut runner = TestRunner::new(seeded(0));
    let pattern =
        "-{0,1}([0-9]{0,5}(\\.[0-9]{0,3})? ?(ns|us|ms|s|Sec|m|mins|h|days|w|y|),? ?){1,2}";
    let texts: Vec<_> = (0..2000)
        .map(|_| pattern.new_tree(&mut runner).unwrap().current())
        .collect();

    let read = "SELECT text, pgrondo._parse_duration(to_jsonb(text)) FROM unnest($1::text[]) text";
    for row in scratch
        .connect()
        .await
        .query(read, &[&texts])
        .await
        .unwrap()
    {
        let (text, theirs): (&str, Option<f64>) = (row.get(0), row.get(1));
        let ours = parse(text).ok().map(|duration| duration.as_secs_f64());
        assert_eq!(ours.is_some(), theirs.is_some(), "{text:?}");
        assert!(
            (ours.unwrap_or(0.0) - theirs.unwrap_or(0.0)).abs() < 2e-6,
            "{text:?}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_formatted_duration_reads_back_exactly(nanoseconds: u64, shift in 3..64) {
        let duration = Duration::from_nanos(nanoseconds >> shift);
        prop_assert_eq!(parse(&format(duration)).unwrap(), duration);
    }

    #[test]
    fn whatever_is_read_survives_formatting(text in "([0-9]{0,12}(\\.[0-9]{0,45})? ?(ms|s|m|h|d|µs|İ|-|) ?){1,3}") {
        if let Ok(duration) = parse(&text) {
            prop_assert_eq!(parse(&format(duration)).unwrap(), duration);
        }
    }
}
