use pgrondo::worker::executor::Outcome;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Call, Decoder, Frame};

const LIMIT: usize = 300;

fn decode(limit: usize, chunks: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Frame> {
    let (mut decoder, mut frames) = (Decoder::new(limit), Vec::new());
    for chunk in chunks {
        decoder.feed(chunk.as_ref(), &mut frames);
    }
    frames
}

fn one(line: &str) -> Frame {
    let mut frames = decode(1 << 20, [line, "\n"]);
    assert_eq!(frames.len(), 1, "{frames:?}");
    frames.remove(0)
}

fn any_json() -> impl Strategy<Value = String> + Clone {
    let leaf = prop_oneof![
        "null|true|-?(0|[1-9][0-9]{0,40})(\\.[0-9]{1,40})?([eE][+-]?[0-9]{1,4})?",
        any::<String>().prop_map(|text| serde_json::to_string(&text).unwrap()),
    ];
    leaf.prop_recursive(4, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4)
                .prop_map(|it| format!("[{}]", it.join(" , "))),
            inner.prop_map(|value| format!(r#"{{"id":{value},"type":"hello"}}"#)),
        ]
    })
}

/// Frames, frames with a byte changed or their end cut off, and noise.
fn any_line() -> impl Strategy<Value = Vec<u8>> {
    let kinds = "hello|completed|failed|snoozed|waiting|save_step|sleep|log|progress|enqueue";
    let keys = "result|error|delay|name|duration|ref|message|fraction|protocol|kinds|jobs|nth";
    let frame = (kinds, any::<i64>(), keys, any_json()).prop_map(|(kind, id, key, value)| {
        format!(r#"{{"type":"{kind}","id":{id},"{key}":{value}}}"#).into_bytes()
    });
    let damaged = (
        frame.clone(),
        any::<prop::sample::Index>(),
        any::<Option<u8>>(),
    );
    let damaged = damaged.prop_map(|(mut line, at, byte)| {
        let at = at.index(line.len());
        match byte {
            Some(byte) => line[at] = byte,
            None => line.truncate(at),
        }
        line
    });
    prop_oneof![
        frame,
        damaged,
        prop::collection::vec(any::<u8>(), 0..2 * LIMIT)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_give_the_same_frames_however_they_are_cut_and_never_spoil_the_next_line(
        lines in prop::collection::vec(any_line(), 0..8),
        size in 1..700usize,
    ) {
        let mut bytes = lines.join(&b'\n');
        bytes.extend(b"\n{\"type\":\"released\",\"id\":7}\n");
        let whole = decode(LIMIT, [&bytes]);
        prop_assert_eq!(format!("{whole:?}"), format!("{:?}", decode(LIMIT, bytes.chunks(size))));
        let lines = bytes.split(|byte| *byte == b'\n');
        prop_assert_eq!(whole.len(), lines.filter(|line| !line.trim_ascii().is_empty()).count());
        let is_whole = matches!(whole.last(), Some(Frame::Outcome { id: 7, outcome: Outcome::Released }));
        prop_assert!(is_whole);
    }

    #[test]
    fn a_result_crosses_unchanged(value in any_json(), id: i64) {
        let frame = one(&format!(r#" {{"result": {value} , "new":[], "id":{id}, "type":"completed"}}"#));
        let Frame::Outcome { id: read, outcome: Outcome::Completed { result } } = frame else {
            panic!("{frame:?}");
        };
        prop_assert_eq!((read, result.unwrap().get().to_owned()), (id, value));
    }
}

#[test]
fn a_deeply_nested_result_is_carried() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let frame = one(&format!(
        r#"{{"type":"save_step","id":1,"ref":2,"name":"n","result":{deep}}}"#
    ));
    let is_it = |call: &Call| matches!(call, Call::SaveStep { result, .. } if result.get() == deep);
    assert!(matches!(&frame, Frame::Request { call: Ok(call), .. } if is_it(call)));
}

#[test]
fn a_bad_frame_falls_on_the_job_that_it_names_or_else_on_the_child() {
    for (line, expected) in [
        (
            r#"{"type": "completed", "id": 5, "result": NaN}"#,
            "Outcome { id: 5, outcome: Failed",
        ),
        (r#"{"type":"snoozed","id":5}"#, "it has no `delay`"),
        (
            r#"{"type":"snoozed","id":5,"delay":-1}"#,
            "Outcome { id: 5, outcome: Failed",
        ),
        (
            r#"{"type":"failed","id":5,"error":"a\ud800b"}"#,
            "error: \"a\u{fffd}",
        ),
        (
            r#"{"type":"sleep","id":5,"ref":9,"name":1}"#,
            "reference: 9, call: Err",
        ),
        (
            r#"{"type":"newer","id":5,"ref":9}"#,
            "its `type` is unknown",
        ),
        (
            r#"{"type":"progress","id":5,"fraction":NaN}"#,
            "level: Warn",
        ),
        (
            r#"{"type":"hello","protocol":2}"#,
            "Garbage(\"a bad frame (it speaks protocol 2",
        ),
        (r#"{"type":"waiting","id":5}"#, "it has no `signal`"),
        (
            r#"{"type":"waiting","id":5,"signal":"a","signals":["b"],"calls":["c"]}"#,
            r#"signals: ["b", "a"], calls: ["c"]"#,
        ),
        (
            r#"{"type":"snoozed","id":5,"delay":1,"scope":"all"}"#,
            "its `scope` is wrong",
        ),
        (r#"{"type":"emit","id":5,"value":NaN}"#, "feed: true"),
        (
            r#"{"type":"hello","protocol":1,"chunks":{"k":{"size":0}}}"#,
            "the chunks of k need a size",
        ),
        // The first release ignored these keys.
        (
            r#"{"type":"completed","id":5,"scope":1,"calls":2,"feed":"x"}"#,
            "Completed",
        ),
        (
            r#"{"type":"hello","protocol":1,"app":5,"pid":"x","chunks":1}"#,
            "Hello(Hello",
        ),
        (r#"{"type":"completed"}"#, "Garbage"),
        (r#"["completed",5]"#, "Garbage"),
        ("Traceback (most recent call last):", "Garbage"),
    ] {
        let frame = format!("{:?}", one(line));
        assert!(frame.contains(expected), "{line}: {frame}");
    }
}
