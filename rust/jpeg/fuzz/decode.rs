//! `make fuzz` runs it, with limits on time and memory.

#![no_main]

#[path = "../tests/common/mod.rs"]
mod common;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // Bytes after the end of the image are free to pick the box.
    let choices = file.last_chunk().map_or([0; 4], |bytes| bytes.map(usize::from));
    common::check(&mut croupier_jpeg::Decoder::default(), file, choices);
});
