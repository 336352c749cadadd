//! The built-in pod network as a CNI plug-in, for a CRI runtime. The program only passes each call on to the daemon.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use coracle_api::json::Json;
use coracle_host::files::{self, At};
use coracle_host::pod_network::{Guest, HostPort, PodNetwork};
use coracle_host::tasks::Tasks;
use coracle_network::links::Links;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ipc;
use crate::server::RuntimeSettings;

const NAME: &str = "coracle-cni";
/// containerd calls this one for every pod, whatever its configuration says.
const LOOPBACK: &str = "loopback";
const CONFIG: &str = "10-coracle.conflist";
const SOCKET: &str = "cni.sock";

#[derive(Serialize, Deserialize)]
struct Call {
    sandbox: String,
    guest: Guest,
    /// Absent to disconnect.
    namespace: Option<PathBuf>,
}

/// Kept for each pod, so that its addresses stay taken after a restart of the daemon.
#[derive(Serialize, Deserialize)]
struct Record {
    sandbox: String,
    addresses: Vec<IpAddr>,
    ports: Vec<HostPort>,
}

fn read(path: &Path) -> Option<Record> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

async fn answer(
    records: PathBuf,
    network: Arc<dyn PodNetwork>,
    Call { sandbox, guest, namespace }: Call,
) -> anyhow::Result<Vec<IpAddr>> {
    ensure!(!guest.uid.is_empty() && !guest.uid.contains(['/', '.']), "the runtime must pass K8S_POD_UID");
    let path = records.join(&guest.uid);
    let Some(namespace) = namespace else {
        // A runtime may clean up an old sandbox after the pod has got a new one.
        if read(&path).is_none_or(|record| record.sandbox == sandbox) {
            files::optional(std::fs::remove_file(&path))?;
            network.detach(&guest.uid).await?;
        }
        return Ok(Vec::new());
    };
    let addresses = network.attach(&guest, &namespace).await?;
    files::replace(
        &path,
        serde_json::to_vec(&Record { sandbox, addresses: addresses.clone(), ports: guest.ports })?,
        0o600,
    )?;
    Ok(addresses)
}

/// Puts the plug-in where the runtime looks for one, and answers it.
pub fn serve(
    folder: &Path,
    network: Arc<dyn PodNetwork>,
    settings: &RuntimeSettings,
    tasks: &Tasks,
) -> anyhow::Result<()> {
    let records = folder.join("cni-pods");
    files::create_folder(&records, 0o700)?;
    for (path, record) in files::list(&records)?.iter().filter_map(|path| Some((path, read(path)?))) {
        network.adopt(files::name_of(path), &record.addresses, &record.ports);
    }
    let listener = ipc::listen(folder, SOCKET)?;
    tasks.spawn("cni-plugin", move || {
        let (listener, records, network) = (listener.try_clone(), records.clone(), network.clone());
        async move { ipc::serve(listener?, move |call| answer(records.clone(), network.clone(), call)).await }
    });
    install(folder, settings)
        .context("cannot give the runtime the pod network; set cni-bin-dir and cni-conf-dir with --kubelet-arg")
}

fn install(folder: &Path, settings: &RuntimeSettings) -> anyhow::Result<()> {
    let program = std::env::current_exe()?;
    files::create_folder(&settings.cni_programs[0], 0o755)?;
    for programs in settings.cni_programs.iter().filter(|programs| programs.is_dir()) {
        files::optional(std::fs::remove_file(programs.join(NAME))).at(programs)?;
        std::os::unix::fs::symlink(&program, programs.join(NAME)).at(programs)?;
        if programs.join(LOOPBACK).symlink_metadata().is_err() {
            std::os::unix::fs::symlink(NAME, programs.join(LOOPBACK)).at(programs)?;
        }
    }
    let plugin = json!({"type": NAME, "folder": std::path::absolute(folder)?, "capabilities": {"portMappings": true}});
    let (list, path) =
        (json!({"cniVersion": "1.0.0", "name": "coracle", "plugins": [plugin]}), settings.cni_config.join(CONFIG));
    files::create_folder(&settings.cni_config, 0o755)?;
    // Unlike a rename, this makes every runtime read the folder again.
    if std::fs::read_to_string(&path).ok() != Some(list.to_string()) {
        std::fs::write(&path, list.to_string()).at(&path)?;
    }
    Ok(())
}

/// Undoes what [`serve`] has put into the runtime's folders.
pub fn remove(settings: &RuntimeSettings) -> std::io::Result<()> {
    let links = settings.cni_programs.iter().flat_map(|programs| [NAME, LOOPBACK].map(|name| programs.join(name)));
    let own = links.filter(|link| link.read_link().is_ok_and(|to| link.ends_with(NAME) || to == Path::new(NAME)));
    own.chain([settings.cni_config.join(CONFIG)])
        .filter(|it| it.symlink_metadata().is_ok())
        .try_for_each(|it| std::fs::remove_file(&it).at(&it))
}

pub fn helper(program: &str) -> Option<fn() -> anyhow::Result<i32>> {
    [NAME, LOOPBACK].contains(&program).then_some(main)
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn main() -> anyhow::Result<i32> {
    let config: Value = serde_json::from_reader(std::io::stdin()).unwrap_or_default();
    let outcome = crate::block_on(carry_out(&config));
    let (code, mut answer) =
        outcome.map_or_else(|why| (1, json!({"code": 11, "msg": format!("{why:#}")})), |it| (0, it));
    answer["cniVersion"] = config["cniVersion"].clone();
    crate::print(answer.to_string()).map(|()| code)
}

async fn carry_out(config: &Value) -> anyhow::Result<Value> {
    let namespace = match &*variable("CNI_COMMAND") {
        "ADD" => Some(PathBuf::from(variable("CNI_NETNS"))),
        "DEL" => None,
        _ => return Ok(json!({"supportedVersions": ["0.3.1", "0.4.0", "1.0.0"]})),
    };
    if config["type"] == LOOPBACK {
        if let Some(namespace) = &namespace {
            Links::connect_in(&std::fs::File::open(namespace)?)?.set_up("lo").await?;
        }
        return Ok(json!({"interfaces": [{"name": "lo"}]}));
    }
    let arguments = variable("CNI_ARGS");
    let arguments = BTreeMap::from_iter(arguments.split(';').filter_map(|pair| pair.split_once('=')));
    let [uid, pod_namespace, name] = ["K8S_POD_UID", "K8S_POD_NAMESPACE", "K8S_POD_NAME"]
        .map(|key| arguments.get(key).copied().unwrap_or_default().to_owned());
    // Runtimes differ in the case of these names.
    let port = |mapping: &Value| {
        let field = |name: &str| {
            mapping.entries().find(|(own, _)| own.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, it)| it)
        };
        HostPort {
            address: field("hostIP").text().parse().ok(),
            protocol: field("protocol").text().to_lowercase(),
            port: field("hostPort").int() as u16,
            container_port: field("containerPort").int() as u16,
        }
    };
    let ports = config["runtimeConfig"]["portMappings"].items().iter().map(port).collect();
    let guest = Guest { uid, namespace: pod_namespace, name, ports, ..Guest::default() };
    let socket = ipc::connect(config["folder"].text().as_ref(), SOCKET).await.context("Coracle is not running")?;
    let addresses: Vec<IpAddr> =
        ipc::ask(socket, &Call { sandbox: variable("CNI_CONTAINERID"), guest, namespace }).await?;
    let listed =
        Vec::from_iter(addresses.into_iter().map(|it| json!({"address": IpNet::from(it).to_string(), "interface": 0})));
    Ok(json!({"interfaces": [{"name": "eth0", "sandbox": variable("CNI_NETNS")}], "ips": listed}))
}
