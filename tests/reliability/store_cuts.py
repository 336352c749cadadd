"""Power cuts with nothing at work but the store, so that many more of them land in the middle of a batch."""

from checker import check
from cluster import Cluster
from recorder import Recorder
from trial import Trial, eventually


def run(trial: Trial) -> None:
    cluster, cuts = Cluster(trial, "--api-only"), trial.size(quick=4, long=200)
    disk, recorder = cluster.move_to_disk(256), Recorder(trial.random.getrandbits(32), lambda: [cluster.api])
    cluster.start()
    for _ in range(cuts):
        disk.order("cut_after", trial.random.randint(1, 400))
        with recorder.racing():
            eventually("the power is cut", lambda: not disk.order("report")["has_power"], 0.02)
            cluster.end_abruptly()
        disk.unmount()
        disk.mount()
        cluster.start()
        assert recorder.list()
    check(recorder.history)
    report = disk.order("report")
    print(f"{cuts} cuts dropped {report['dropped']} writes and tore {report['torn']}; {recorder.summary()}")
