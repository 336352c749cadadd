//! What every component needs of the machine and the process. It knows nothing of Kubernetes.

pub mod files;
pub mod folder_watch;
pub mod helper;
pub mod locks;
pub mod pod_network;
pub mod resolver;
pub mod session;
pub mod tasks;
pub mod tls;
pub mod usage;
