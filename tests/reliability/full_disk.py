"""A pod's volume fills the data folder's disk to the last byte, again and again, and is then emptied."""

import errno
import os
import time

from cluster import Cluster, is_ready, pod_spec
from https import DEFAULT
from trial import Trial, eventually, repeating

MAPS = f"{DEFAULT}/configmaps"


def run(trial: Trial) -> None:
    # Eviction has its own tests. Here it would take away the pod that must outlast all this.
    cluster = Cluster(trial, "--", "--kubelet-arg=eviction-hard=memory.available<1Mi")
    cluster.move_to_disk(96)
    cluster.start()
    cluster.import_busybox()
    probe = {"exec": {"command": ["true"]}, "periodSeconds": 2, "timeoutSeconds": 60, "failureThreshold": 2}
    cluster.start_pod("bystander", pod_spec(livenessProbe=probe))
    (volume := cluster.data / "storage/volume").mkdir(parents=True)

    def fill() -> None:
        with open(volume / "filler", "ab", buffering=0) as filler:
            for size in (1 << 20, 4096, 1):
                try:
                    while True:
                        os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, size)
                except OSError as error:
                    assert error.errno == errno.ENOSPC

    def create(name: str, size: int = 1000) -> int:
        code, answer = cluster.api.ask("POST", MAPS, {"metadata": {"name": name}, "data": {"a": "x" * size}})
        assert code == 201 or (code == 507 and "is full" in answer["message"]), answer
        kept.update([name] if code == 201 else [])
        return code

    def stored() -> set[str]:
        return {item["metadata"]["name"] for item in cluster.api.get(MAPS)["items"]} - {"kube-root-ca.crt"}

    kept: set[str] = set()
    for number in range(trial.size(quick=1, long=12)):
        assert [create(f"old-{number}-{index}") for index in range(6)] == [201] * 6
        cluster.start_pod("victim")
        # The disk fills up under a write, so that sled itself may meet the error.
        names = (f"racing-{number}-{index}" for index in range(10**6))
        with repeating(lambda: create(next(names), trial.random.choice([1000, 150_000]))):  # noqa: B023
            time.sleep(trial.random.random() / 5)
            fill()
        with repeating(fill, pause=0.05):
            assert create("refused") == 507
            assert "is full" in cluster.admin("status", check=False).stdout and "is full" in cluster.log()
            cluster.delete_pod("victim")
            for name in sorted(kept)[::2]:
                cluster.api.do("DELETE", f"{MAPS}/{name}")
                kept.remove(name)
            assert stored() == kept
            cluster.run("kubectl", "exec", "bystander", "--", "true")
        # More than four starts use up the space that the store keeps for them.
        for flags in [["--kill"], []] * (1 if number else 3):
            fill()
            cluster.restart(*flags)
            assert stored() == kept and create("refused") == 507
            if kept:
                cluster.api.do("DELETE", f"{MAPS}/{kept.pop()}")
        (volume / "filler").unlink()
        eventually("writes are taken again", lambda: create(f"new-{number}") == 201)  # noqa: B023
        cluster.restart("--kill")
        assert stored() == kept
        while kept:
            cluster.api.do("DELETE", f"{MAPS}/{kept.pop()}")
    assert cluster.restarts() == [0] and is_ready(cluster.api.get(f"{DEFAULT}/pods/bystander"))
    print(f"the disk was full {number + 1} times")
