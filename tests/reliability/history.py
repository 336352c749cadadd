"""Clients race while servers are killed and history is compacted, on each backend."""

import json
import subprocess
import time
from collections.abc import Callable

from checker import check
from cluster import NODE_ADDRESS, Cluster
from planted import check_the_checker, expect_violation
from recorder import Recorder
from trial import Trial, eventually, shell

ETCD = f"http://{NODE_ADDRESS}:2379"


def acknowledged(recorder: Recorder) -> int:
    return sum(it.kind == "write" and bool(it.versions) for it in recorder.history.operations)


def let_race(recorder: Recorder, writes: int) -> None:
    goal = acknowledged(recorder) + writes
    eventually("writes go on", lambda: acknowledged(recorder) >= goal)


def race(trial: Trial, name: str, recorder: Recorder, faults: list[Callable[[], object]]) -> None:
    rounds = trial.size(quick=1, long=15)
    with recorder.racing():
        for _ in range(rounds):
            for fault in trial.random.sample(faults, len(faults)):
                let_race(recorder, trial.random.randrange(20, 80))
                fault()
        let_race(recorder, 20)
    eventually("a last list", recorder.list)
    check(recorder.history)
    print(f"{name}: {rounds * len(faults)} faults; {recorder.summary()}")


def embedded(trial: Trial, cluster: Cluster) -> None:
    recorder = Recorder(trial.random.getrandbits(32), lambda: [cluster.api])
    faults: list[Callable[[], object]] = [
        lambda: cluster.restart("--kill"),
        cluster.restart,
        # It writes the whole database anew.
        lambda: cluster.admin("secrets-encrypt", "rotate-keys"),
    ]
    race(trial, "embedded", recorder, faults)
    check_the_checker(recorder.history)

    # A real fault too: the whole store goes back in time, which it cannot tell by itself.
    store, earlier = cluster.data / "server/db", trial.folder / "earlier"
    cluster.end_abruptly()
    shell("cp", "-a", store, earlier)
    cluster.start()
    with recorder.racing():
        let_race(recorder, 20)
    cluster.end_abruptly()
    shell("rm", "-r", store)
    earlier.rename(store)
    cluster.start()
    recorder.list()
    expect_violation(recorder.history, "linearizable")
    print("the checker finds the writes that a rolled-back store has lost")


class Etcd:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.start()
        cluster.trial.cleanup.callback(lambda: self.process.kill())

    def start(self) -> None:
        flags = [f"--{name}-client-urls={ETCD}" for name in ("listen", "advertise")]
        words = self.cluster.dev_words("exec", "test", "--", "etcd", f"--data-dir={self.cluster.home}/etcd", *flags)
        self.process = subprocess.Popen(words, stderr=subprocess.DEVNULL)
        eventually("etcd is up", lambda: self.control("endpoint", "health").returncode == 0)

    def control(self, *words: object) -> subprocess.CompletedProcess[str]:
        return self.cluster.run("etcdctl", f"--endpoints={ETCD}", *words, check=False)

    def crash(self) -> None:
        self.process.kill()
        self.process.wait()
        time.sleep(0.5)
        self.start()

    def compact(self) -> None:
        revision = json.loads(self.control("get", "none", "--write-out=json").stdout)["header"]["revision"]
        self.control("compact", revision).check_returncode()


def on_etcd(trial: Trial, cluster: Cluster) -> None:
    etcd, names = Etcd(cluster), ["one", "other"]
    flags = ["--token=sesame", "--disable-agent", "--disable-controller-manager", "--disable-scheduler"]
    for name in names:
        cluster.dev("add", f"test/{name}", "--server", "--", f"--datastore-endpoint={ETCD}", *flags)
    servers = [cluster.new_client(name) for name in names]

    def kill_a_server() -> None:
        cluster.dev("restart", f"test/{trial.random.choice(names)}", "--kill")

    recorder = Recorder(trial.random.getrandbits(32), lambda: servers)
    race(trial, "etcd, two servers", recorder, [kill_a_server, etcd.crash, etcd.compact])


def run(trial: Trial) -> None:
    cluster = Cluster(trial, "--api-only")
    embedded(trial, cluster)
    on_etcd(trial, cluster)
