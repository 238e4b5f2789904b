//! What a `geo` block makes of each address.

use crate::condition::Condition;
use crate::syntax::Directive;
use crate::variables::{Cases, Piece, merged};
use ipnet::{IpNet, Ipv4Subnets};
use rltbe_rules::value::Network;

/// An entry such as `10.0.0.0/8`, or under `ranges` such as `10.0.0.1-10.0.0.9`.
fn blocks_of(entry: &str) -> Option<Vec<IpNet>> {
    let Some((first, last)) = entry.split_once('-') else {
        return entry.parse().ok().map(|Network(block)| vec![block]);
    };
    Some(Ipv4Subnets::new(first.parse().ok()?, last.parse().ok()?, 0).map(IpNet::V4).collect())
}

/// The most specific block that holds the address gives the value.
pub fn cases(geo: &Directive) -> Result<Cases, String> {
    if geo.args.len() > 1 && !matches!(geo.arg(0), "$remote_addr" | "$http_cf_connecting_ip") {
        return Err(format!("this geo reads {}, and a rule only the client's address", geo.arg(0)));
    }
    let mut blocks: Vec<(IpNet, &str)> = Vec::new();
    for entry in
        geo.block.iter().rev().filter(|entry| !matches!(&*entry.name, "default" | "ranges"))
    {
        let found =
            blocks_of(&entry.name).ok_or(format!("`{}` in a geo is not supported", entry.name))?;
        blocks.extend(found.into_iter().map(|block| (block, entry.arg(0))));
    }
    blocks.sort_by_key(|(block, _)| (block.addr(), block.prefix_len()));
    let overlap =
        |pair: &[(IpNet, &str)]| matches!(pair, [(outer, _), (inner, _)] if outer.contains(inner));
    if geo.children("ranges").next().is_some() && blocks.windows(2).any(overlap) {
        return Err("ranges that overlap in a geo are not supported".to_owned());
    }
    blocks.dedup_by_key(|(block, _)| *block);

    let is = |block: &IpNet| Condition::is("ip", block.to_string());
    let default = geo.children("default").next_back().map_or("", |default| default.arg(0));
    let listed = blocks.iter().enumerate().filter(|(_, (_, text))| *text != default);
    let listed = merged(listed.map(|(at, (block, text))| {
        let inside = blocks.iter().skip(at + 1).take_while(|(inner, _)| block.contains(inner));
        let holes = inside.filter(|(_, other)| other != text).map(|(inner, _)| is(inner));
        (is(block).unless(holes), Piece::text(text))
    }))?;
    let rest = Condition::always().unless(listed.iter().map(|(when, _)| when.clone()));
    merged(listed.into_iter().chain([(rest, Piece::text(default))]))
}
