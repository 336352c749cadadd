fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        ["cri", "csi", "device_plugin", "dra", "pod_resources", "registration"].map(|name| format!("{name}.proto"));
    let mut config = prost_build::Config::new();
    config.btree_map(["."]);
    Ok(config.compile_fds(protox::compile(files, ["proto"])?)?)
}
