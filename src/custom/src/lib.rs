//! CustomResourceDefinitions: what makes one valid, and the rules that it sets for its objects. Nothing here does I/O.

mod constraints;
pub mod definition;
mod expressions;
mod json_path;
mod place;
pub mod publish;
mod schema;
mod shaping;
mod sizes;
mod version;

pub use definition::Definition;
pub use version::{PrinterColumn, ScalePaths, Version, version_rank};
