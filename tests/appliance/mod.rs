//! The installer, the service, the uninstaller and `coracle check`, on machines made of namespaces. Those run OpenRC;
//! `scripts/test-vm` does the same with systemd.

mod check;
mod installer;
mod machine;
mod sockets;
mod uninstall;
mod upgrades;
