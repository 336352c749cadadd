//! Claims and PersistentVolumes.

pub mod claims;
pub mod ephemeral;
pub mod protection;
#[cfg(test)]
mod tests;
pub mod volumes;
