//! The messages that the node exchanges with runtimes and plug-ins: of each, the fields that Coracle uses.

macro_rules! packages {
    ($($name:ident),*) => {$(
        pub mod $name {
            include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));
        }
    )*};
}

packages!(cri, csi, device_plugin, dra, pod_resources, registration);
