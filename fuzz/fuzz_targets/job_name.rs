//! What is read as a job's name is printed and read again as the same, and is safe in a path.
#![no_main]

use pgrondo::JobName;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(name) = text.parse::<JobName>() {
        let printed = name.to_string();
        assert_eq!(printed.parse::<JobName>().unwrap(), name);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-:".contains(c);
        assert!(printed.chars().all(is_plain), "{printed:?}");
        assert_eq!(name.database.is_some(), text.contains(':'));
    }
});
