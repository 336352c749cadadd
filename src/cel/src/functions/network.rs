//! IP addresses and ranges.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Answer;
use crate::{Budget, Val};

fn address(value: &Val) -> Result<IpAddr, String> {
    if let Val::Ip(address) = value {
        return Ok(*address);
    }
    let text = value.as_text().unwrap_or_default();
    let parsed = text.parse::<IpAddr>().ok().filter(|address| address.to_canonical() == *address);
    parsed.ok_or_else(|| format!("IP Address {text:?} parse error during conversion from string"))
}

fn range(value: &Val) -> Result<IpNet, String> {
    if let Val::Cidr(range) = value {
        return Ok(*range);
    }
    let text = value.as_text().unwrap_or_default();
    let parse = |(first, bits): (&str, &str)| {
        let length = bits.parse::<u8>().ok().filter(|length| length.to_string() == bits)?;
        IpNet::new(address(&first.to_owned().into()).ok()?, length).ok()
    };
    text.split_once('/')
        .and_then(parse)
        .ok_or_else(|| format!("network address {text:?} parse error during conversion from string"))
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

pub fn call<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Answer<'a> {
    use Val::{Bool, Cidr, Int, Ip, Str};
    Ok(Some(match (name, arguments) {
        ("isIP", [text @ Str(_)]) => Bool(address(text).is_ok()),
        ("ip", [text @ Str(_)]) => Ip(address(text)?),
        ("ip.isCanonical", [text @ Str(given)]) => Bool(address(text)?.to_string() == **given),
        ("family", [Ip(address)]) => Int(if address.is_ipv4() { 4 } else { 6 }),
        ("isUnspecified", [Ip(address)]) => Bool(address.is_unspecified()),
        ("isLoopback", [Ip(address)]) => Bool(address.is_loopback()),
        ("isLinkLocalUnicast", [Ip(address)]) => Bool(is_link_local(*address)),
        ("isLinkLocalMulticast", [Ip(IpAddr::V4(address))]) => Bool(address.octets()[..3] == [224, 0, 0]),
        ("isLinkLocalMulticast", [Ip(IpAddr::V6(address))]) => Bool(address.segments()[0] & 0xff0f == 0xff02),
        ("isGlobalUnicast", [Ip(it)]) => {
            let is_broadcast = *it == IpAddr::from([255; 4]);
            Bool(!(it.is_unspecified() || it.is_loopback() || it.is_multicast() || is_link_local(*it) || is_broadcast))
        }
        ("isCIDR", [text @ Str(_)]) => Bool(range(text).is_ok()),
        ("cidr", [text @ Str(_)]) => Cidr(range(text)?),
        ("containsIP", [Cidr(own), other]) => Bool(own.contains(&address(other)?)),
        ("containsCIDR", [Cidr(own), other]) => Bool(own.contains(&range(other)?)),
        ("ip", [Cidr(own)]) => Ip(own.addr()),
        ("masked", [Cidr(own)]) => Cidr(own.trunc()),
        ("prefixLength", [Cidr(own)]) => Int(own.prefix_len().into()),
        _ => return Ok(None),
    }))
}
