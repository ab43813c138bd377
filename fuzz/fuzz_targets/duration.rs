//! No text panics the parser, and what it accepts can be printed and read again.
#![no_main]

use pgrondo::duration::{format, parse};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(duration) = parse(text) {
        assert_eq!(parse(&format(duration)).unwrap(), duration);
    }
});
