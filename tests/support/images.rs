//! Test images, made from Debian's static busybox.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

pub const BUSYBOX: &str = "busybox:test";

pub fn digest(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes)
        .as_ref()
        .iter()
        .fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

fn header(size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn builder_with(files: &[(&str, &[u8])]) -> tar::Builder<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        builder.append_data(&mut header(content.len()), name, *content).unwrap();
    }
    builder
}

pub fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    builder_with(files).into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn busybox_layer() -> Vec<u8> {
    let program = std::fs::read("/bin/busybox").expect("busybox-static is installed by scripts/test");
    let mut builder =
        builder_with(&[("bin/busybox", &program), ("etc/passwd", b"root:x:0:0::/root:/bin/sh\n"), ("tmp/.keep", b"")]);
    for applet in
        super::run(Command::new("/bin/busybox").arg("--list"), b"").ok().lines().filter(|name| *name != "busybox")
    {
        let mut link = header(0);
        link.set_entry_type(tar::EntryType::Symlink);
        builder.append_link(&mut link, format!("bin/{applet}"), "busybox").unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn architecture() -> &'static str {
    if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }
}

/// Unless told otherwise, the image waits, and ends promptly when asked to.
pub fn config(layers: &[Vec<u8>]) -> Value {
    json!({
        "os": "linux", "architecture": architecture(),
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM; sleep 9999 & wait"]},
        "rootfs": {"type": "layers", "diff_ids": layers.iter().map(|layer| digest(layer)).collect::<Vec<_>>()},
    })
}

/// As `docker save` writes it.
pub fn docker_archive(name: &str, layers: &[Vec<u8>]) -> Vec<u8> {
    let names: Vec<_> = (0..layers.len()).map(|index| format!("{index}/layer.tar")).collect();
    let (config, manifest) = (
        config(layers).to_string(),
        json!([{"Config": "config.json", "RepoTags": [name], "Layers": names}]).to_string(),
    );
    let mut files: Vec<_> = names.iter().zip(layers).map(|(name, layer)| (name.as_str(), &layer[..])).collect();
    files.extend([("config.json", config.as_bytes()), ("manifest.json", manifest.as_bytes())]);
    tar(&files)
}
