#!/usr/bin/env python3
"""Prints time to ready, idle memory and a pod's time to Ready, for upstream and for Coracle. scripts/bench runs it."""

import argparse
import base64
import http.client
import json
import os
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
NAME = "bench"
IMAGE = "docker.io/library/busybox:bench"
PODS = "/api/v1/namespaces/default/pods"


@dataclass
class System:
    title: str
    # Each takes the cluster's name; both programs spell up, exec, import and down alike.
    command: list[str]
    up_flags: list[str]
    exec_flags: list[str]
    processes: Callable[["System"], list[int]]

    def run(self, verb: str, *arguments: str) -> str:
        return subprocess.check_output([*self.command, verb, NAME, *arguments], text=True)


def upstream_processes(system: System) -> list[int]:
    return [int(line.split()[0]) for line in system.run("pids").splitlines()]


def coracle_processes(_: System) -> list[int]:
    """Every process of the cluster's PID namespace, the holder among them."""
    holder = json.loads((Path(os.environ["CORACLE_DEV_HOME"]) / NAME / "cluster.json").read_text())["holder"]
    return [int(pid) for pid in subprocess.check_output(["pgrep", "--ns", str(holder), "--nslist", "pid"]).split()]


def proportional_mib(pid: int) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def connect() -> Callable[[], http.client.HTTPSConnection]:
    config = json.loads(subprocess.check_output(["kubectl", "config", "view", "--raw", "--minify", "-o", "json"]))
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    with tempfile.NamedTemporaryFile() as pem:
        pem.write(b"\n".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")))
        pem.flush()
        tls.load_cert_chain(pem.name)
    return lambda: http.client.HTTPSConnection(cluster["server"].removeprefix("https://"), context=tls, timeout=60)


def time_pods(count: int) -> None:
    """Runs inside a cluster. Prints the milliseconds from each create until a watch shows the pod Ready."""
    connection = connect()
    api, watch = connection(), connection()
    api.connect()
    watch.request("GET", f"{PODS}?watch=1&resourceVersion=0")
    events = watch.getresponse()
    for index in range(count):
        name = f"bench-{index}"
        container = {"name": "idle", "image": IMAGE, "command": ["sleep", "3600"]}
        pod = {"metadata": {"name": name}, "spec": {"containers": [container]}}
        began = time.monotonic()
        api.request("POST", PODS, json.dumps(pod), {"Content-Type": "application/json"})
        answer = api.getresponse()
        body = answer.read()
        if answer.status != 201:
            sys.exit(body.decode())
        while True:
            seen = json.loads(events.readline())["object"]
            conditions = {each["type"]: each["status"] for each in seen["status"].get("conditions", [])}
            if seen["metadata"]["name"] == name and conditions.get("Ready") == "True":
                break
        print((time.monotonic() - began) * 1000)
        time.sleep(0.3)


def measure(system: System, image: str, options: argparse.Namespace) -> list[float]:
    starts = []
    for run in range(options.starts):
        began = time.monotonic()
        system.run("up", *system.up_flags)
        starts.append(time.monotonic() - began)
        if run + 1 < options.starts:
            system.run("down")
    try:
        time.sleep(options.idle)
        memory = sum(map(proportional_mib, system.processes(system)))
        system.run("import", image)
        pods = system.run("exec", *system.exec_flags, sys.executable, __file__, "--time-pods", str(options.pods))
    finally:
        system.run("down")
    return [statistics.median(starts), memory, statistics.median(map(float, pods.split()))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coracle", nargs="?", help="the binary")
    parser.add_argument("--starts", type=int, default=3, help="starts to take the median of")
    parser.add_argument("--idle", type=int, default=20, help="seconds of rest before memory is read")
    parser.add_argument("--pods", type=int, default=15, help="pods to take the median of")
    parser.add_argument("--time-pods", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.time_pods:
        return time_pods(options.time_pods)

    systems = [
        System("upstream", [str(HERE / "reference-cluster")], [], [], upstream_processes),
        System("Coracle", [options.coracle, "dev"], ["--offline"], ["--"], coracle_processes),
    ]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as work:
        os.environ["CORACLE_DEV_HOME"] = work
        image = f"{work}/image.tar"
        subprocess.check_call([HERE / "busybox_image.py", image, IMAGE])
        theirs, ours = (measure(system, image, options) for system in systems)
    print(f"{'':28}{systems[0].title:>10}{systems[1].title:>10}{'ratio':>8}")
    for row, (title, digits) in enumerate([("time to ready, s", 2), ("idle memory, MiB", 1), ("pod to Ready, ms", 0)]):
        print(f"{title:28}{theirs[row]:10.{digits}f}{ours[row]:10.{digits}f}{theirs[row] / ours[row]:8.1f}")


if __name__ == "__main__":
    main()
