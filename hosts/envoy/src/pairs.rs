//! All the headers of a request or a response, from one call to Envoy. The SDK would copy each name and value.
#![expect(unsafe_code, reason = "imports can be declared in no other way")]

use proxy_wasm::types::MapType;

unsafe extern "C" {
    safe fn proxy_get_header_map_pairs(
        map: MapType,
        start: &mut *mut u8,
        length: &mut usize,
    ) -> u32;
}

/// As Proxy-Wasm sends them: their number, then the lengths of each name and value, and then those, each
/// followed by a zero byte. Every number takes four bytes.
#[derive(Default)]
pub struct Pairs(Vec<u8>);

impl Pairs {
    pub fn read(map: MapType) -> Self {
        let mut start = std::ptr::null_mut();
        let mut length = 0;
        if proxy_get_header_map_pairs(map, &mut start, &mut length) != 0 || start.is_null() {
            return Self::default();
        }
        // SAFETY: Envoy has had the SDK allocate just this many bytes, has filled them, and has given them up.
        Self(unsafe { Vec::from_raw_parts(start, length, length) })
    }

    /// Each name and its value.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
        let number = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) as usize;
        let (count, rest) = self.0.split_first_chunk().unwrap_or((&[0; 4], &[]));
        let (lengths, mut texts) = rest.split_at_checked(8 * number(count)).unwrap_or_default();
        let mut take = move |length: usize| {
            let text = texts.get(..length)?;
            texts = texts.get(length + 1..)?;
            Some(text)
        };
        let pairs = lengths.as_chunks().0.as_chunks().0.iter();
        pairs.map_while(move |[name, value]| Some((take(number(name))?, take(number(value))?)))
    }

    /// Each value of one header. Its name may be in any case.
    pub fn values<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.iter()
            .filter(|(known, _)| known.eq_ignore_ascii_case(name.as_bytes()))
            .map(|(_, value)| value)
    }
}
