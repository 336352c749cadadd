//! How a component in another process reaches the API, and how an agent joins a cluster and is reached by it.

mod client;
mod connection;
mod joining;
mod kubeconfig;
mod memory;
pub mod protocol;
mod token;
pub mod tunnel;

pub use client::Remote;
pub use joining::{Applicant, Membership};
pub use memory::Memory;
pub use token::JoinToken;
