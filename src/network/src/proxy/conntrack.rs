//! Removes the kernel's memory of UDP flows that lead to no endpoint of their Service. A client that keeps sending from
//! one port would otherwise never be served again.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use netlink_packet_netfilter::conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Protocol, Tuple};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::model::Frontend;
use crate::Family;

/// The endpoints that each address and port may lead to. No address stands for a node port.
#[derive(Default)]
pub struct Allowed(HashMap<(Option<IpAddr>, u16), Vec<SocketAddr>>);

impl Allowed {
    /// `before` and `now` are one Service's UDP ports.
    pub fn note(&mut self, before: &[Frontend], now: &[Frontend]) {
        for (frontend, is_current) in before.iter().map(|it| (it, false)).chain(now.iter().map(|it| (it, true))) {
            let addresses = [&frontend.cluster_address]
                .into_iter()
                .chain(&frontend.external_addresses)
                .chain(&frontend.balancer_addresses);
            for key in addresses.map(|it| (Some(*it), frontend.port)).chain(frontend.node_port.map(|port| (None, port)))
            {
                let endpoints = frontend.endpoints.iter().chain(&frontend.local_endpoints).filter(|_| is_current);
                self.0.entry(key).or_default().extend(endpoints);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A flow to a node port's number on another machine is none of ours.
    fn is_stale(&self, asked: SocketAddr, answering: SocketAddr, own: &[IpAddr]) -> bool {
        let of_node = || self.0.get(&(None, asked.port())).filter(|_| own.contains(&asked.ip()));
        self.0
            .get(&(Some(asked.ip()), asked.port()))
            .or_else(of_node)
            .is_some_and(|endpoints| !endpoints.contains(&answering))
    }

    /// This blocks.
    pub fn remove_others(&self, family: Family) -> anyhow::Result<()> {
        let (mut socket, own, mut stale) = (Socket::new(NETLINK_NETFILTER)?, crate::host::addresses(), Vec::new());
        socket.bind_auto()?;
        exchange(&socket, family, ConntrackMessage::Get(Vec::new()), NLM_F_DUMP, &mut |attributes| {
            let (mut original, mut reply) = (Vec::new(), Vec::new());
            for attribute in attributes {
                match attribute {
                    ConntrackAttribute::CtaTupleOrig(tuple) => original = tuple,
                    ConntrackAttribute::CtaTupleReply(tuple) => reply = tuple,
                    _ => {}
                }
            }
            if udp_ends(&original)
                .zip(udp_ends(&reply))
                .is_some_and(|([_, asked], [answering, _])| self.is_stale(asked, answering, &own))
            {
                stale.push(original);
            }
        })?;
        for tuple in stale {
            // It may have expired meanwhile.
            let delete = ConntrackMessage::Delete(vec![ConntrackAttribute::CtaTupleOrig(tuple)]);
            exchange(&socket, family, delete, NLM_F_ACK, &mut drop).ok();
        }
        Ok(())
    }
}

/// The source and the destination.
fn udp_ends(tuple: &[Tuple]) -> Option<[SocketAddr; 2]> {
    let (mut addresses, mut ports, mut is_udp) = ([None; 2], [0; 2], false);
    for half in tuple {
        match half {
            Tuple::Ip(fields) => fields.iter().for_each(|field| match field {
                IPTuple::SourceAddress(address) => addresses[0] = Some(*address),
                IPTuple::DestinationAddress(address) => addresses[1] = Some(*address),
                _ => {}
            }),
            Tuple::Proto(fields) => fields.iter().for_each(|field| match field {
                ProtoTuple::Protocol(protocol) => is_udp = *protocol == Protocol::Udp,
                ProtoTuple::SourcePort(port) => ports[0] = *port,
                ProtoTuple::DestinationPort(port) => ports[1] = *port,
                _ => {}
            }),
            _ => {}
        }
    }
    is_udp.then_some([SocketAddr::new(addresses[0]?, ports[0]), SocketAddr::new(addresses[1]?, ports[1])])
}

fn exchange(
    socket: &Socket,
    family: Family,
    request: ConntrackMessage,
    flags: u16,
    on_flow: &mut dyn FnMut(Vec<ConntrackAttribute>),
) -> anyhow::Result<()> {
    let family = if family == Family::V4 { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 };
    let mut message = NetlinkMessage::from(NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), request));
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    socket.send(&bytes, 0)?;
    loop {
        let (received, _) = socket.recv_from_full()?;
        let mut rest = &received[..];
        while let Some(length) = rest.first_chunk().map(|length| u32::from_ne_bytes(*length) as usize) {
            // A flow that the crate cannot decode is of another protocol.
            match NetlinkMessage::<NetfilterMessage>::deserialize(rest).map(|message| message.payload) {
                Ok(NetlinkPayload::Error(error)) if error.code.is_some() => return Err(error.to_io().into()),
                Ok(NetlinkPayload::Done(_) | NetlinkPayload::Error(_)) => return Ok(()),
                Ok(NetlinkPayload::InnerMessage(NetfilterMessage {
                    inner: NetfilterMessageInner::Conntrack(ConntrackMessage::New(flow)),
                    ..
                })) => on_flow(flow),
                _ => {}
            }
            rest = rest.get(length.max(1).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}
