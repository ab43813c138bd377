//! No file panics the reader, and each record is JSON, on a line no earlier than the last.
#![no_main]

use std::io::Cursor;
use std::path::Path;

use pgrondo_job_file::{Reader, Settings};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for name in ["jobs", "jobs.csv", "jobs.json", "jobs.jsonl"] {
        let source = Box::new(Cursor::new(bytes.to_vec()));
        let Ok(mut reader) = Reader::open(source, Path::new(name), &Settings::default()) else {
            continue;
        };
        let mut line = 1;
        while let Ok(Some(record)) = reader.read() {
            serde_json::from_str::<serde::de::IgnoredAny>(record.args.get()).unwrap();
            assert!(record.line >= line);
            line = record.line;
        }
    }
});
