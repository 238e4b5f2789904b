//! The client's address.

use super::Request;
use crate::value::Network;
use std::net::{IpAddr, SocketAddr};

/// Reads an address with or without a port or brackets. IPv4 inside IPv6 comes out as IPv4.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    let with_port = || text.parse().ok().map(|socket: SocketAddr| socket.ip());
    let address = text.trim_matches(['[', ']']).parse().ok().or_else(with_port)?;
    Some(IpAddr::to_canonical(&address))
}

pub(super) fn client(request: &impl Request, trusted: &[Network]) -> Option<IpAddr> {
    let mut address = parse_address(request.header("cf-connecting-ip")?)?;
    // Cloudflare's Pseudo IPv4 stands in for an IPv6 client from 240.0.0.0/4.
    if matches!(address, IpAddr::V4(pseudo) if pseudo.to_bits() >> 28 == 0xf) {
        address = request.header("cf-connecting-ipv6").and_then(parse_address).unwrap_or(address);
    }
    let is_trusted = |address: IpAddr| trusted.iter().any(|proxy| proxy.0.contains(&address));
    if is_trusted(address) {
        // Each proxy appends its peer, so only the right end is not the client's own invention.
        let hops = request.header("x-forwarded-for").unwrap_or_default().rsplit(',');
        for hop in hops.map_while(parse_address) {
            address = hop;
            if !is_trusted(hop) {
                break;
            }
        }
    }
    Some(address)
}
