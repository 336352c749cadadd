#!/usr/bin/env python3
"""Measures upstream Kubernetes and Coracle side by side. scripts/bench runs it."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench_api import PODS, connect, send

HERE = Path(__file__).resolve().parent
NAME = "bench"
IMAGE = "docker.io/library/busybox:bench"


@dataclass
class System:
    title: str
    # Each takes the cluster's name; both programs spell up, exec, import and down alike.
    command: list[str]
    up_flags: list[str]
    exec_flags: list[str]
    processes: Callable[["System"], list[int]]
    # For `up` and for bench_scheduler.py, so that the API and the scheduler run and nothing else.
    scheduler_up_flags: list[str]
    scheduler_flags: list[str]
    dns_listener: str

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
        send(api, "POST", PODS, pod)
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


def scheduling_seconds(system: System, pods: int, runs: int) -> float:
    """The median, each run in a new cluster."""
    times = []
    for _ in range(runs):
        system.run("up", *system.scheduler_up_flags)
        try:
            load = [sys.executable, str(HERE / "bench_scheduler.py"), str(pods), *system.scheduler_flags]
            times.append(float(system.run("exec", *system.exec_flags, *load)))
        finally:
            system.run("down")
    return statistics.median(times)


def print_row(title: str, digits: int, theirs: float, ours: float) -> None:
    print(f"{title:28}{theirs:10.{digits}f}{ours:10.{digits}f}{theirs / ours:8.1f}", flush=True)


def compare_nodes(systems: list[System], work: str, options: argparse.Namespace) -> None:
    image = f"{work}/image.tar"
    subprocess.check_call([HERE / "busybox_image.py", image, IMAGE])
    theirs, ours = (measure(system, image, options) for system in systems)
    for row, (title, digits) in enumerate([("time to ready, s", 2), ("idle memory, MiB", 1), ("pod to Ready, ms", 0)]):
        print_row(title, digits, theirs[row], ours[row])


def compare_schedulers(systems: list[System], options: argparse.Namespace) -> None:
    pods = options.scheduled
    theirs, ours = (scheduling_seconds(system, pods, options.starts) for system in systems)
    print_row(f"schedule {pods:,} pods, s", 2, theirs, ours)
    more = scheduling_seconds(systems[1], pods * 10, options.starts)
    print(f"{f'schedule {pods * 10:,} pods, s':38}{more:10.2f}   {more / ours:.1f} times as long")


def network_figures(system: System, services: int) -> list[float]:
    system.run("up", *system.up_flags)
    try:
        load = [sys.executable, str(HERE / "bench_network.py"), str(services), system.dns_listener]
        return [float(figure) for figure in system.run("exec", *system.exec_flags, *load).split()]
    finally:
        system.run("down")


def compare_networks(systems: list[System], options: argparse.Namespace) -> None:
    theirs, ours = (network_figures(system, options.services) for system in systems)
    print_row("endpoint change, ms", 0, theirs[0], ours[0])
    print(f"{'DNS answers a second':28}{theirs[1]:10.0f}{ours[1]:10.0f}{ours[1] / theirs[1]:8.1f}", flush=True)


def definitions_mib(system: System, idle: int) -> float:
    """What bench_definitions.py adds to a server with no node."""
    system.run("up", *system.scheduler_up_flags)
    try:
        time.sleep(idle)
        before = sum(map(proportional_mib, system.processes(system)))
        system.run("exec", *system.exec_flags, sys.executable, str(HERE / "bench_definitions.py"))
        time.sleep(idle)
        return sum(map(proportional_mib, system.processes(system))) - before
    finally:
        system.run("down")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coracle", nargs="?", help="the binary")
    parser.add_argument("--starts", type=int, default=3, help="starts to take the median of")
    parser.add_argument("--idle", type=int, default=20, help="seconds of rest before memory is read")
    parser.add_argument("--pods", type=int, default=15, help="pods to take the median of")
    parser.add_argument(
        "--scheduled", type=int, default=1000, help="pods to schedule; Coracle also gets ten times that"
    )
    parser.add_argument("--services", type=int, default=1000, help="Services beside the one that changes")
    parser.add_argument("--only", choices=["node", "scheduler", "network", "definitions"], help="run one part")
    parser.add_argument("--time-pods", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.time_pods:
        return time_pods(options.time_pods)

    reference, dev = [str(HERE / "reference-cluster")], [options.coracle, "dev"]
    no_controllers = ["--offline", "--no-node", "--", "--disable-controller-manager"]
    systems = [
        System(
            "upstream",
            reference,
            [],
            [],
            upstream_processes,
            ["--api-only"],
            ["--start-kube-scheduler"],
            "192.0.2.10:53",
        ),
        System("Coracle", dev, ["--offline"], ["--"], coracle_processes, no_controllers, [], "10.42.0.1:10053"),
    ]
    print(f"{'':28}{systems[0].title:>10}{systems[1].title:>10}{'ratio':>8}", flush=True)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as work:
        os.environ["CORACLE_DEV_HOME"] = work
        if options.only in (None, "node"):
            compare_nodes(systems, work, options)
        if options.only in (None, "scheduler"):
            compare_schedulers(systems, options)
        if options.only in (None, "definitions"):
            print_row("100 definitions, MiB", 1, *(definitions_mib(system, options.idle) for system in systems))
        if options.only in (None, "network"):
            compare_networks(systems, options)


if __name__ == "__main__":
    main()
