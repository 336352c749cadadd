//! Finds by pings how large a packet reaches another node's pod network.

use std::io;
use std::net::{IpAddr, UdpSocket as Datagrams};
use std::time::Duration;

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use tokio::net::UdpSocket;

const PATIENCE: Duration = Duration::from_millis(500);
/// The other node may not have its route to this one yet.
const FIRST_TRIES: u32 = 20;
/// So that a packet that is merely lost is not taken for too large.
const TRIES: u32 = 4;
const SMALL: u32 = 576;

struct Pinger {
    socket: UdpSocket,
    is_v4: bool,
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let sum: u32 = bytes.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    (!((folded + (folded >> 16)) as u16)).to_be_bytes()
}

impl Pinger {
    fn towards(address: IpAddr) -> io::Result<Self> {
        let (family, protocol) = if address.is_ipv4() {
            (AddressFamily::Inet, SockProtocol::Icmp)
        } else {
            (AddressFamily::Inet6, SockProtocol::IcmpV6)
        };
        let raw =
            Datagrams::from(socket(family, SockType::Raw, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, protocol)?);
        raw.connect((address, 0))?;
        Ok(Self { socket: UdpSocket::from_std(raw)?, is_v4: address.is_ipv4() })
    }

    /// `size` counts the IP header.
    async fn gets_through(&self, size: u32, tries: u32) -> bool {
        // An IPv4 socket receives the IP header too. For IPv6 the kernel fills in the checksum.
        let (header, received_header, request, reply) = if self.is_v4 { (20, 20, 8, 0) } else { (40, 0, 128, 129) };
        let mut packet = vec![0; size as usize - header];
        packet[0] = request;
        packet[4..8].copy_from_slice(&size.to_be_bytes());
        let sum = checksum(&packet);
        packet[2..4].copy_from_slice(&sum);
        for _ in 0..tries {
            let exchange = async {
                self.socket.send(&packet).await.ok();
                let mut answer = [0; 64];
                while self.socket.recv(&mut answer).await.is_err()
                    || answer[received_header] != reply
                    || answer[received_header..][4..8] != packet[4..8]
                {}
            };
            if tokio::time::timeout(PATIENCE, exchange).await.is_ok() {
                return true;
            }
        }
        false
    }
}

/// At most `expected`. `None` if nothing gets through.
pub async fn largest_packet(address: IpAddr, expected: u32) -> io::Result<Option<u32>> {
    let (pinger, mut fits) = (Pinger::towards(address)?, SMALL.min(expected).max(64));
    if !pinger.gets_through(fits, FIRST_TRIES).await {
        return Ok(None);
    } else if expected <= fits || pinger.gets_through(expected, TRIES).await {
        return Ok(Some(expected));
    }
    let mut too_large = expected;
    while too_large - fits > 1 {
        let middle = fits.midpoint(too_large);
        *(if pinger.gets_through(middle, TRIES).await { &mut fits } else { &mut too_large }) = middle;
    }
    // The node may have gone meanwhile, or been busy.
    let is_confirmed = !pinger.gets_through(expected, TRIES).await && pinger.gets_through(fits, TRIES).await;
    Ok(Some(if is_confirmed { fits } else { expected }))
}
