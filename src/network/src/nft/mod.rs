//! Keeps nftables tables, through the program `nft`. Commands are JSON, so no name of a user's is ever parsed as a rule.

mod monitor;
mod program;
pub(crate) mod syntax;
mod table;

pub use monitor::Monitor;
pub use program::find_program;
pub(crate) use program::{list, missing_option};
pub(crate) use table::{Part, Table};
