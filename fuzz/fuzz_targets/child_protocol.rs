//! No bytes panic the decoder, and the frames do not depend on how the bytes were cut.
#![no_main]
#![allow(dead_code, unused_imports)]

// The binary has no library target, so its files are compiled here under the paths they expect.
#[path = "../../crates/pgrondo-cli/src/supervisor"]
mod supervisor {
    pub mod protocol;

    pub mod config {
        mod value;
        pub use value::Span;
    }

    pub mod state {
        pub type JobId = i64;

        pub enum Reason {
            Cancel,
            Timeout,
            Shutdown,
            Lost,
        }
    }
}

use supervisor::protocol::Decoder;

fn frames(bytes: &[u8], piece: usize) -> String {
    let (mut decoder, mut frames) = (Decoder::new(256), Vec::new());
    for piece in bytes.chunks(piece).chain([&b"\n"[..]]) {
        decoder.feed(piece, &mut frames);
    }
    format!("{frames:?}")
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(frames(bytes, usize::MAX), frames(bytes, 3));
});
