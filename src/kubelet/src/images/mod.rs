//! The node's images.
