//! The client's address.

use super::Request;
use crate::value::Networks;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The Workers of all other zones arrive from this one address, and Cloudflare names each in `CF-Worker`.
pub(super) const OTHER_ZONES: Ipv6Addr = Ipv6Addr::new(0x2a06, 0x98c0, 0x3600, 0, 0, 0, 0, 0x103);

/// Reads an address with or without a port or brackets. IPv4 inside IPv6 comes out as IPv4.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    if let Ok(usual) = text.parse() {
        return Some(IpAddr::V4(usual));
    }
    let text = text.trim();
    let with_port = || text.parse().ok().map(|socket: SocketAddr| socket.ip());
    let address = text.trim_matches(['[', ']']).parse().ok().or_else(with_port)?;
    Some(IpAddr::to_canonical(&address))
}

/// The headers in which a platform names the address that connected to it.
#[derive(Clone, Copy, Debug)]
pub struct PeerHeaders {
    pub address: &'static str,
    /// Holds the real address when `address` is a stand-in for it, from 240.0.0.0/4.
    pub real_ipv6: &'static str,
}

impl PeerHeaders {
    pub fn read<'a>(self, header: impl Fn(&str) -> Option<&'a str>) -> Option<IpAddr> {
        Self::choose(header(self.address)?, header(self.real_ipv6))
    }

    /// The peer, by the values of the two headers.
    pub fn choose(address: &str, real_ipv6: Option<&str>) -> Option<IpAddr> {
        let address = parse_address(address)?;
        let is_stand_in = matches!(address, IpAddr::V4(v4) if v4.to_bits() >> 28 == 0xf);
        let real = is_stand_in.then(|| real_ipv6.and_then(parse_address));
        real.flatten().or(Some(address))
    }
}

#[inline]
pub(super) fn client(request: &Request, trusted: &Networks) -> Option<IpAddr> {
    let mut address = request.peer?;
    if trusted.holds(address) {
        // Each proxy appends its peer, so only the right end is not the client's own invention.
        let hops = request.header("x-forwarded-for").unwrap_or_default().rsplit(',');
        for hop in hops.map_while(parse_address) {
            address = hop;
            if !trusted.holds(hop) {
                break;
            }
        }
    }
    Some(address)
}
