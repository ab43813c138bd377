//! No pgrondo.toml panics the reader, each mistake names a line that the file has, each pool can
//! run a job, and a password is never shown, whatever follows it.
#![no_main]

use std::path::Path;

use pgrondo_supervisor::{DEFAULT_FILE, DEFAULT_LEASE, Plan};

const PASSWORD: &str = "hunter2-Zq9";

fn parse(text: &str) -> Result<Plan, String> {
    Plan::parse(text, Path::new("/"), Path::new(DEFAULT_FILE), DEFAULT_LEASE)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    match parse(text) {
        Ok(plan) => {
            for pool in plan.pools {
                assert_eq!(pool.command.is_empty(), pool.endpoint.is_some());
                assert!(!pool.queues.is_empty() && pool.policy.concurrency > 0);
                assert!(pool.policy.min_children <= pool.policy.max_children);
            }
        }
        Err(said) => {
            let line = said.split(':').nth(1).and_then(|line| line.parse().ok());
            let lines = 1..=text.split('\n').count();
            assert!(line.is_some_and(|line| lines.contains(&line)), "{said}");
        }
    }
    // The fuzzer learns the strings that are compared.
    if text.contains(PASSWORD) {
        return;
    }
    for start in [
        format!("databases = 'password={PASSWORD}'"),
        format!("[databases]\neu = 'postgres://me:{PASSWORD}@host'"),
        format!("[databases.eu]\nurl = 'password={PASSWORD}'"),
        format!("[pools.a]\nenv = 'KEY={PASSWORD}'"),
        format!("[pools.a]\nurl = 'https://me:{PASSWORD}@host'"),
    ] {
        let file = format!("{start}\n{text}");
        let shown = format!("{:?}", parse(&file));
        assert!(!shown.contains(PASSWORD), "{file:?} gives {shown}");
    }
});
