"""What five pods and a client that elects a leader write to the disk, logs and the file system's journal included."""

import datetime
import time

from cluster import Cluster
from disk import Disk
from https import LEASES
from trial import Trial, repeating, shell


def run(trial: Trial) -> None:
    disk = Disk(trial, trial.folder / "home", 512)
    cluster = Cluster(trial, home=disk.folder)
    cluster.import_busybox()
    for number in range(5):
        cluster.start_pod(f"idle-{number}")
    spec = {"holderIdentity": "leader", "leaseDurationSeconds": 15}
    cluster.api.do("POST", LEASES, {"metadata": {"name": "election"}, "spec": spec})

    def renew() -> None:
        lease = cluster.api.get(f"{LEASES}/election")
        lease["spec"]["renewTime"] = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        cluster.api.do("PUT", f"{LEASES}/election", lease)

    # At client-go's pace.
    with repeating(renew, pause=2):
        # The last Events are written within ten seconds.
        time.sleep(15)
        shell("sync", "--file-system", disk.folder)
        before, seconds = disk.order("report"), trial.size(quick=20, long=3600)
        time.sleep(seconds)
        shell("sync", "--file-system", disk.folder)
        after = disk.order("report")
    written, flushes = (after[name] - before[name] for name in ("bytes", "flushes"))
    print(f"idle for {seconds} s: {written} bytes and {flushes} flushes")
    cluster.api.reconnect()
    assert cluster.restarts() == [0] * 5
    assert written < (1_000_000 if trial.is_long else 50_000)
