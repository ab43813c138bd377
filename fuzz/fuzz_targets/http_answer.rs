//! Whatever a server answers to a job, the result is its own JSON or its text, and is one that
//! PostgreSQL can store.
#![no_main]

use pgrondo_supervisor::result_of_answer;
use serde_json::value::RawValue;

/// The most digits that `numeric` takes after the point, and the most zeros that we let it add.
const MOST_DIGITS: i64 = 16_383;

/// Walks the text token by token, so that a key which is given twice is seen both times.
fn assert_storable(mut json: &str) {
    while let Some(at) = json.find(|c: char| c == '"' || c.is_ascii_digit()) {
        json = &json[at..];
        if json.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(json).into_iter::<String>();
            // Half a surrogate pair fails here.
            assert!(!strings.next().unwrap().unwrap().contains('\0'));
            json = &json[strings.byte_offset()..];
        } else {
            let end = json.find(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c));
            let (number, rest) = json.split_at(end.unwrap_or(json.len()));
            let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
            let exponent: i64 = exponent.parse().unwrap();
            let fraction = digits.split_once('.').map_or(0, |(_, it)| it.len() as i64);
            assert!(fraction - exponent <= MOST_DIGITS && exponent <= MOST_DIGITS);
            json = rest;
        }
    }
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Some(result) = result_of_answer(body) else {
        assert!(body.is_empty());
        return;
    };
    assert_storable(result.get());
    let said = String::from_utf8_lossy(body).replace('\0', "\u{fffd}");
    let is_the_json =
        serde_json::from_str::<&RawValue>(&said).is_ok_and(|it| it.get() == result.get());
    assert!(is_the_json || serde_json::from_str::<String>(result.get()).unwrap() == said);
});
