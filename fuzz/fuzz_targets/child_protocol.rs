//! No bytes panic the decoder, and the frames do not depend on how the bytes were cut.
#![no_main]

use pgrondo_supervisor::protocol::Decoder;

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
