//! No text panics the parser, and a password is never shown, whatever follows it.
#![no_main]

use pgrondo::db::Config;

const PASSWORD: &str = "hunter2-Zq9";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let no_variables = |_: &str| None;
    let _ = Config::parse_with(text, &no_variables);
    // The fuzzer learns the strings that are compared.
    if text.contains(PASSWORD) {
        return;
    }
    for string in [
        format!("postgres://me:{PASSWORD}@{text}"),
        format!("password={PASSWORD} {text}"),
    ] {
        let shown = match Config::parse_with(&string, &no_variables) {
            Ok(config) => format!("{config:?}"),
            Err(error) => format!("{error} {error:?}"),
        };
        assert!(!shown.contains(PASSWORD), "{string:?} gives {shown}");
    }
});
