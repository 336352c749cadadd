use std::process::{Child, Command, Stdio};

use coracle_host::tasks::Tasks;
use coracle_host::tls::{Trust, client_config};
use tempfile::TempDir;

use super::*;

pub struct Server {
    folder: TempDir,
    process: Child,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// Runs `case` with a real etcd, on a network that has only the two.
pub fn with_etcd(case: impl AsyncFnOnce(&Server) + Send) {
    coracle_host::helper::on_own_thread(|| {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        let folder = TempDir::new().unwrap();
        let flags = ["--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379"];
        let process = Command::new("etcd").args(flags).current_dir(&folder).stderr(Stdio::null()).spawn().unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(case(&Server { folder, process }));
    });
}

impl Server {
    async fn connect(&self) -> Etcd {
        rustls::crypto::CryptoProvider::install_default(provider()).ok();
        for _ in 0..10 {
            // The first is a member that is down.
            let urls = ["http://127.0.0.1:9", "http://127.0.0.1:2379"].map(|url| url.parse().unwrap()).into();
            if let Ok(etcd) = Etcd::connect(Endpoints { urls, tls: client_config(Trust::Anyone, None).unwrap() }).await
            {
                return etcd;
            }
        }
        panic!("etcd does not start")
    }

    fn keyring(&self) -> Keyring {
        Keyring::open(&self.folder.path().join("keys"), true).unwrap().with_a_key().unwrap()
    }

    pub async fn open(&self) -> Store {
        self.connect().await.open(self.keyring(), &Tasks::default()).await.unwrap()
    }
}

#[allow(deprecated, reason = "it is the provider that the product has")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn etcdctl(words: &str) -> String {
    let output = Command::new("etcdctl").args(words.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn filed(collection: &str, object: serde_json::Value) -> Write {
    Write { collection: collection.into(), draft: Draft::new(&object), ..write("", 0, None) }
}

#[test]
fn servers_see_each_others_writes_and_share_no_node_port() {
    with_etcd(async |server| {
        let (one, other) = (server.open().await, server.open().await);
        let revision = set(&one, "a", 1).await;
        other.backend.catch_up().await.unwrap();
        assert_eq!((contents(&other, Range::default()), other.mirror.revision()), (vec!["a=1".into()], revision));

        let service =
            |name| filed("services", json!({"metadata": {"name": name}, "spec": {"ports": [{"nodePort": 30000}]}}));
        let expected = Some(one.backend.commit(service("first")).await.unwrap().meta.revision);
        assert!(other.backend.commit(service("second")).await.err().unwrap().to_string().contains("node port"));
        other.backend.commit(Write { expected, delete: true, ..service("first") }).await.unwrap();
        other.backend.commit(service("second")).await.unwrap();

        one.backend.commit(filed("secrets", json!({"metadata": {"name": "s"}, "data": "marker"}))).await.unwrap();
        let stored = etcdctl("get --prefix /coracle/");
        assert!(stored.contains("nodePort") && !stored.contains("marker"));
    });
}

#[test]
fn a_server_that_missed_compacted_changes_loads_everything_and_its_watchers_expire() {
    with_etcd(async |server| {
        // Nothing drives this runtime for a while, as if its server were cut off.
        let (asleep, other) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), server.open().await);
        let late = coracle_host::helper::on_own_thread(|| asleep.block_on(server.open()));
        let mut watcher = watch(&late, late.mirror.revision());
        set(&other, "a", 1).await;
        set(&other, "a", 2).await;
        etcdctl(&format!("compact {}", set(&other, "b", 1).await));
        coracle_host::helper::on_own_thread(|| {
            asleep.block_on(late.backend.catch_up()).unwrap();
            drop(asleep);
        });
        assert!(matches!(watcher.poll(), Err(Error::Expired { .. })));
        assert_eq!(contents(&late, Range::default()), ["a=2", "b=1"]);
    });
}

#[test]
fn a_server_that_lags_can_create_what_another_has_deleted() {
    with_etcd(async |server| {
        let (asleep, other) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), server.open().await);
        set(&other, "a", 1).await;
        let late = coracle_host::helper::on_own_thread(|| asleep.block_on(server.open()));
        set_with(&other, "a", 1, |write| write.delete = true).await;
        coracle_host::helper::on_own_thread(|| {
            asleep.block_on(late.backend.commit(write("a", 2, None))).unwrap();
            drop(asleep);
        });
        assert_eq!(contents(&late, Range::default()), ["a=2"]);
    });
}
