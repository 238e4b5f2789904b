//! Random bytes and the environment, which Envoy offers only through WASI.
#![expect(unsafe_code, reason = "imports can be declared in no other way")]

use std::collections::HashMap;

#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    safe fn random_get(bytes: &mut [u8; 32], length: usize) -> u32;
    safe fn environ_sizes_get(count: &mut usize, length: &mut usize) -> u32;
    fn environ_get(starts: *mut usize, text: *mut u8) -> u32;
}

pub fn random() -> [u8; 32] {
    let mut bytes = [0; 32];
    random_get(&mut bytes, 32);
    bytes
}

/// Those that the filter's `environment_variables` lists.
pub fn variables() -> HashMap<String, String> {
    let mut count = 0;
    let mut length = 0;
    environ_sizes_get(&mut count, &mut length);
    let mut starts = vec![0; count];
    let mut text = vec![0; length];
    // SAFETY: both are as long as the host has just said that they must be.
    unsafe { environ_get(starts.as_mut_ptr(), text.as_mut_ptr()) };
    let text = String::from_utf8_lossy(&text);
    let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
