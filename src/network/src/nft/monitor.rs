//! Hears of changes to the machine's nftables, so that nothing has to poll them.

use std::io::ErrorKind;
use std::time::Duration;

use coracle_host::files;
use coracle_host::tasks::Tasks;
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;
use tokio::sync::watch;

use super::table::BASE_PREFIX;

const NFTABLES_GROUP: u32 = 7;
/// The netlink type of the message for a chain that is made or changed.
const NEW_CHAIN: [u8; 2] = (10_u16 << 8 | 3).to_ne_bytes();
/// A firewall's reload is several transactions.
const SETTLE: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Monitor {
    /// Changes when one of our tables may have been flushed or deleted.
    pub(crate) ours: watch::Sender<()>,
    /// Changes when someone else's chains may have changed.
    pub(crate) others: watch::Sender<()>,
}

fn mentions(message: &[u8], text: &str) -> bool {
    message.windows(text.len()).any(|window| window == text.as_bytes())
}

impl Monitor {
    /// Best called once the first rules are in place, since those would set it off.
    pub fn start(&self, tasks: &Tasks) {
        let monitor = self.clone();
        tasks.spawn("nftables-monitor", move || monitor.clone().run());
    }

    async fn run(self) -> anyhow::Result<()> {
        let mut socket = Socket::new(NETLINK_NETFILTER)?;
        socket.bind_auto()?;
        socket.add_membership(NFTABLES_GROUP)?;
        socket.set_non_blocking(true)?;
        let socket = files::readiness(socket)?;
        loop {
            let mut ready = socket.readable().await?;
            tokio::time::sleep(SETTLE).await;
            let (mut ours, mut others) = (false, false);
            loop {
                match ready.get_inner().recv_from_full() {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break ready.clear_ready(),
                    Err(error) if error.raw_os_error() == Some(nix::Error::ENOBUFS as i32) => {
                        (ours, others) = (true, true)
                    }
                    received => {
                        let (messages, _) = received?;
                        // Our own everyday changes leave the base chains alone.
                        ours |= mentions(&messages, BASE_PREFIX);
                        others |= !mentions(&messages, "coracle") && has_new_chain(&messages);
                    }
                }
            }
            self.ours.send_if_modified(|()| ours);
            self.others.send_if_modified(|()| others);
        }
    }
}

fn has_new_chain(mut messages: &[u8]) -> bool {
    while let Some((length, rest)) = messages.split_first_chunk() {
        if rest.starts_with(&NEW_CHAIN) {
            return true;
        }
        messages =
            messages.get((u32::from_ne_bytes(*length) as usize).max(1).next_multiple_of(4)..).unwrap_or_default();
    }
    false
}
