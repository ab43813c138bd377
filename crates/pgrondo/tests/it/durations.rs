use std::time::Duration;

use pgrondo::duration::{format, parse};
use proptest::prelude::*;

use crate::seeded::seeded;

#[test]
fn durations_are_read_as_people_write_them() {
    for (text, milliseconds) in [
        ("250ms", 250),
        ("90s", 90_000),
        ("1h30m", 5_400_000),
        ("2 days", 172_800_000),
        (" 1 Hour 5 MIN ", 3_900_000),
        ("1.5h", 5_400_000),
        ("1w", 604_800_000),
        ("30", 30_000),
        (".1", 100),
        ("0", 0),
    ] {
        assert_eq!(
            parse(text).unwrap(),
            Duration::from_millis(milliseconds),
            "{text}"
        );
    }
}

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

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_formatted_duration_reads_back_exactly(nanoseconds: u64, shift in 0..64) {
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
