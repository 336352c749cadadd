"""Every flush takes half a second, and in the middle of an import the disk does nothing at all for a while."""

import itertools
import time

from cluster import Cluster, pod_spec
from https import DEFAULT
from power_cuts import image_archive
from pulse import pulse
from trial import Trial, repeating


def run(trial: Trial) -> None:
    cluster, seconds, numbers = Cluster(trial), trial.size(quick=7, long=30), itertools.count()
    disk = cluster.move_to_disk(512)
    cluster.start()
    cluster.import_busybox()
    # Probes are what would restart a pod.
    probes: dict[str, dict[str, object]] = {
        "exec": {"exec": {"command": ["true"]}},
        "http": {"httpGet": {"port": 80, "path": "/passwd"}},
    }
    for name, probe in probes.items():
        cluster.start_pod(
            name, pod_spec("exec httpd -f -h /etc", livenessProbe={**probe, "periodSeconds": 2, "timeoutSeconds": 3})
        )
    archive = trial.folder / "image.tar"

    def write() -> None:
        cluster.api.do("POST", f"{DEFAULT}/configmaps", {"metadata": {"name": f"map-{next(numbers)}"}})

    def import_image() -> None:
        image_archive(archive, "slow:test", {f"file-{it}": trial.random.randbytes(200_000) for it in range(30)})
        cluster.admin("image", "import", archive)

    with pulse(cluster):
        disk.order("slow_down", 0.5)
        with repeating(write, import_image, pause=0.2):
            time.sleep(seconds / 3)
            disk.order("freeze", seconds)
            if trial.is_long:
                cluster.start_pod("late")
        disk.order("slow_down", 0)
    assert cluster.log().count("the disk is slow") == 1
    print(f"the disk stood still for {seconds} s; all {next(numbers)} writes were acknowledged")
