//! Has the user's CNI plug-ins connect the pods of the built-in runtime.

mod config;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_api::Quantity;
use coracle_api::json::Json;
use coracle_host::files::{self, At};
use coracle_host::pod_network::{Guest, HostPort, PodNetwork};
use ipnet::IpNet;
use nix::mount::{MsFlags, mount};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::links::Links;

const CALL_LIMIT: Duration = Duration::from_secs(120);
const MAX_ANSWER: u64 = 1 << 20;
/// In a pod's folder: all that it takes to undo its set-up, and its network namespace.
const RECORD: &str = "attachment.json";
const NAMESPACE: &str = "netns";

pub struct Cni {
    pub config_folder: PathBuf,
    pub program_folders: Vec<PathBuf>,
    /// Gets a folder for each pod.
    pub state: PathBuf,
    pub prefers_v6: bool,
}

/// What plug-ins may ask for by their `capabilities`.
fn offered(guest: &Guest) -> Value {
    let mapping = |it: &HostPort| {
        let address = it.address.map(|address| address.to_string()).unwrap_or_default();
        json!({"hostPort": it.port, "containerPort": it.container_port, "protocol": it.protocol, "hostIP": address})
    };
    let mut all = json!({"portMappings": Vec::from_iter(guest.ports.iter().map(mapping)), "io.kubernetes.cri.pod-annotations": guest.annotations});
    for way in ["ingress", "egress"] {
        if let Some(Ok(rate)) =
            guest.annotations.get(&format!("kubernetes.io/{way}-bandwidth")).map(|it| it.parse::<Quantity>())
        {
            all["bandwidth"][format!("{way}Rate")] = rate.units().into();
            all["bandwidth"][format!("{way}Burst")] = i32::MAX.into();
        }
    }
    all
}

impl Cni {
    /// Returns what the plug-in printed.
    async fn call(&self, command: &str, plugin: &Value, record: &Value, folder: &Path) -> anyhow::Result<Value> {
        let (name, mut input) = (plugin["type"].text(), plugin.clone());
        let program = self.program_folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
        let program = program
            .with_context(|| format!("the CNI plug-in {name} is in none of {:?}; install it", self.program_folders))?;
        ["name", "cniVersion"].iter().for_each(|field| input.put(field, record["list"][field].clone()));
        input.put("prevResult", record["result"].clone());
        for (capability, _) in plugin["capabilities"].entries().filter(|(_, is_wanted)| is_wanted.flag()) {
            input["runtimeConfig"].put(capability, record["offered"][capability].clone());
        }
        // After a reboot it is a plain file.
        let namespace = Some(folder.join(NAMESPACE)).filter(|path| {
            nix::sys::statfs::statfs(path).is_ok_and(|it| it.filesystem_type() == nix::sys::statfs::NSFS_MAGIC)
        });
        let mut process = tokio::process::Command::new(program);
        process.envs([
            ("CNI_COMMAND", command),
            ("CNI_CONTAINERID", record["id"].text()),
            ("CNI_ARGS", record["arguments"].text()),
            ("CNI_IFNAME", "eth0"),
        ]);
        process
            .env("CNI_NETNS", namespace.unwrap_or_default())
            .env("CNI_PATH", std::env::join_paths(&self.program_folders)?);
        let mut child =
            process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        let exchange = async {
            let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
            stdin.write_all(input.to_string().as_bytes()).await.ok();
            drop(stdin);
            let mut printed = Vec::new();
            stdout.take(MAX_ANSWER).read_to_end(&mut printed).await?;
            anyhow::Ok((child.wait().await?, serde_json::from_slice::<Value>(&printed).unwrap_or_default()))
        };
        let outcome = tokio::time::timeout(CALL_LIMIT, exchange).await;
        let (status, answer) =
            outcome.with_context(|| format!("the CNI plug-in {name} took over {CALL_LIMIT:?}"))??;
        ensure!(
            status.success(),
            "the CNI plug-in {name} failed ({command}, {status}): {} {}",
            answer["msg"].text(),
            answer["details"].text()
        );
        Ok(answer)
    }

    fn addresses(&self, result: &Value) -> Vec<IpAddr> {
        let is_inside = |entry: &&Value| {
            entry["interface"].as_u64().is_none_or(|index| result["interfaces"][index as usize]["name"] == "eth0")
        };
        let listed = result["ips"].items().iter().filter(is_inside).map(|entry| &entry["address"]);
        let texts = listed.chain([&result["ip4"]["ip"], &result["ip6"]["ip"]]);
        let mut all = Vec::from_iter(texts.filter_map(|text| Some(text.text().parse::<IpNet>().ok()?.addr())));
        all.sort_by_key(|address| address.is_ipv6() != self.prefers_v6);
        all.dedup_by_key(|address| address.is_ipv6());
        all
    }
}

#[async_trait::async_trait]
impl PodNetwork for Cni {
    /// After a failure the runtime calls `detach`, which undoes whatever was done.
    async fn attach(&self, guest: &Guest, namespace: &Path) -> anyhow::Result<Vec<IpAddr>> {
        let (list, folder, Guest { uid, name, .. }) =
            (config::find(&self.config_folder)?, self.state.join(&guest.uid), guest);
        let id = format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
        let arguments = format!(
            "IgnoreUnknown=1;K8S_POD_NAMESPACE={};K8S_POD_NAME={name};K8S_POD_INFRA_CONTAINER_ID={id};K8S_POD_UID={uid}",
            guest.namespace
        );
        let mut record = json!({"list": list, "id": id, "arguments": arguments, "offered": offered(guest)});
        files::create_folder(&folder, 0o700)?;
        files::replace_durably(&folder.join(RECORD), record.to_string(), 0o600)?;
        // The plug-ins need it once more when the pod's processes have gone.
        let (held, none) = (folder.join(NAMESPACE), None::<&str>);
        files::replace(&held, "", 0o400)?;
        mount(Some(namespace), &held, none, MsFlags::MS_BIND, none).at(&held)?;
        Links::connect_in(&std::fs::File::open(&held)?)?.set_up("lo").await?;
        for plugin in list["plugins"].items() {
            record["result"] = self.call("ADD", plugin, &record, &folder).await?;
        }
        let addresses = self.addresses(&record["result"]);
        ensure!(!addresses.is_empty(), "the CNI network {} gave the pod no address", list["name"]);
        Ok(files::replace_durably(&folder.join(RECORD), record.to_string(), 0o600).map(|()| addresses)?)
    }

    /// The plug-ins keep their own books.
    fn adopt(&self, _: &str, _: &[IpAddr], _: &[HostPort]) {}

    async fn detach(&self, uid: &str) -> anyhow::Result<()> {
        let folder = self.state.join(uid);
        let stored = files::optional(std::fs::read(folder.join(RECORD)))?.unwrap_or_default();
        let record: Value = serde_json::from_slice(&stored).unwrap_or_default();
        for plugin in record["list"]["plugins"].items().iter().rev() {
            let outcome = self.call("DEL", plugin, &record, &folder).await;
            // A configuration that could not be set up must not keep its corrected successor from being tried.
            if !self.addresses(&record["result"]).is_empty() {
                outcome?;
            }
        }
        Ok(files::remove_tree(&folder)?)
    }

    fn problem(&self) -> Option<String> {
        config::find(&self.config_folder).err().map(|why| format!("NetworkPluginNotReady: {why:#}"))
    }
}
