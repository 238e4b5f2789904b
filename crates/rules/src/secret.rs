//! Keyed hashes of what tells one client from another.

use crate::key::Value;
use crate::{Facts, Via};
use ipnet::IpNet;
use siphasher::{sip::SipHasher13, sip128::SipHasher24};
use std::hash::Hasher;

/// Keys a hash, so that clients can neither choose collisions nor be recognised from one.
#[derive(Clone, Copy, PartialEq)]
pub struct Secret(u64, u64);

impl Secret {
    pub fn new(bytes: &[u8]) -> Self {
        let (low, high) = SipHasher24::new().hash(bytes).as_u64();
        Self(low, high)
    }

    /// Each `purpose` gets a key of its own, so equal input hashes differently for each.
    #[inline]
    pub(crate) fn hasher(self, purpose: u64) -> SipHasher13 {
        SipHasher13::new_with_keys(self.0, self.1 ^ purpose)
    }

    #[inline]
    pub fn hash(self, purpose: u64, bytes: &[u8]) -> u64 {
        self.hasher(purpose).hash(bytes)
    }

    /// The hash of the client's address, as the key `ip` sees it.
    #[inline]
    pub fn address(self, facts: &Facts) -> u64 {
        let mut hasher = self.hasher(0);
        feed(&mut hasher, &Value::address(facts, 32, 64));
        hasher.finish()
    }

    /// The hash of the client's whole address and its connection.
    #[inline]
    pub fn connection(self, facts: &Facts) -> u64 {
        let mut hasher = self.hasher(1);
        let address = facts.address().filter(|_| facts.request.via == Via::Client);
        feed(&mut hasher, &Value::Network(address.map(IpNet::from)));
        hasher.write(facts.request.connection.as_bytes());
        hasher.finish()
    }
}

/// The ledger stores these hashes, so these bytes are a storage format. No UTF-8 text holds the marks.
#[inline]
pub(crate) fn feed(hasher: &mut SipHasher13, value: &Value) {
    match value {
        Value::Text(text) => {
            hasher.write(text.as_bytes());
            hasher.write_u8(0xff);
        }
        Value::Zone(zone) => {
            hasher.write(zone.as_bytes());
            hasher.write_u8(0xfb);
        }
        Value::Network(None) => hasher.write_u8(0xfe),
        Value::Network(Some(IpNet::V4(block))) => {
            hasher.write_u8(0xfd);
            hasher.write_u32(block.addr().to_bits());
        }
        Value::Network(Some(IpNet::V6(block))) => {
            hasher.write_u8(0xfc);
            hasher.write(&block.addr().octets());
        }
    }
}
