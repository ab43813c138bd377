//! A child's line of JSON loses nothing on its way into the log: each key stays a field with its
//! exact text, unless it became the level, the message or the job.
#![no_main]

use pgrondo_supervisor::protocol::{Fields, Record};

libfuzzer_sys::fuzz_target!(|line: &str| {
    let given = serde_json::from_str::<Fields>(line);
    let Some((record, job)) = Record::from_json(line) else {
        assert!(given.is_err() || !line.starts_with('{'));
        return;
    };
    let given = given.unwrap();
    let (mut levels, mut messages, mut jobs) = (0, 0, 0);
    for (key, value) in &given {
        match (record.fields.get(key), key.as_str()) {
            (Some(kept), _) => assert_eq!(kept.get(), value.get()),
            (None, "level" | "levelname" | "severity") => levels += 1,
            (None, "message" | "msg" | "event") => {
                let message: String = serde_json::from_str(value.get()).unwrap();
                assert_eq!(record.message, message);
                messages += 1;
            }
            (None, "job") => {
                assert_eq!(job, Some(serde_json::from_str(value.get()).unwrap()));
                jobs += 1;
            }
            (None, _) => panic!("{key:?} is lost"),
        }
    }
    assert!(levels <= 1 && messages <= 1);
    assert_eq!(record.fields.len() + levels + messages + jobs, given.len());
    let written = serde_json::to_string(&record.fields).unwrap();
    serde_json::from_str::<Fields>(&written).unwrap();
});
