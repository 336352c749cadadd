//! Claims and PersistentVolumes.

pub mod attachments;
pub mod claims;
pub mod ephemeral;
pub mod protection;
#[cfg(test)]
mod tests;
pub mod volumes;
