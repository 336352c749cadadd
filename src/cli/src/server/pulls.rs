//! Where the node's images come from.

use std::sync::Arc;

use coracle_image::Puller;

use super::{Options, image_store};
use crate::dev::HostSide;

#[derive(clap::Args)]
pub struct PullOptions {}

pub fn puller(options: &Options) -> Arc<dyn Puller> {
    match options.host_side.clone() {
        Some(folder) => Arc::new(HostSide(folder)),
        None => Arc::new(image_store(&options.data_dir)),
    }
}
