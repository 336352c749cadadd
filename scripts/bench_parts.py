"""The parts of the benchmark. Each measures one system, in clusters of its own."""

import json
import shutil
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable

from bench_pods import IMAGE
from bench_report import Figure
from bench_systems import DEFAULT_MAX_PODS, HERE, NAME, Coracle, Shape, System
from bench_usage import cpu_seconds, proportional_mib, written_kib


def import_busybox(system: System, options: Namespace) -> None:
    archive = options.work / "busybox.tar"
    subprocess.check_call([HERE / "busybox_image.py", archive, IMAGE])
    system.run("import", str(archive))


def memory_at_rest(system: System, options: Namespace) -> float:
    time.sleep(options.idle)
    return system.memory_mib()


def median_of_clusters(system: System, shape: Shape, options: Namespace, script: str, *arguments: object) -> float:
    figures = []
    for _ in range(options.starts):
        with system.cluster(shape):
            figures += system.load(script, *arguments)
    return statistics.median(figures)


def node(system: System, options: Namespace) -> list[Figure]:
    starts = []
    for _ in range(options.starts):
        began = time.monotonic()
        with system.cluster():
            starts.append(time.monotonic() - began)
    with system.cluster():
        memory, pids = memory_at_rest(system, options), system.processes()
        cpu, written = cpu_seconds(pids), written_kib(pids)
        time.sleep(options.window)
        cpu, written = cpu_seconds(pids) - cpu, written_kib(pids) - written
        import_busybox(system, options)
        pod_seconds = system.load("bench_pods.py", "one-by-one", options.pods)
    return [
        Figure("time to ready, s", statistics.median(starts)),
        Figure("idle memory, MiB", memory),
        Figure("idle CPU, % of a core", 100 * cpu / options.window),
        Figure("idle disk writes, KiB a minute", 60 * written / options.window),
        Figure("pod to Ready, ms", 1000 * statistics.median(pod_seconds)),
    ]


def pods(system: System, options: Namespace) -> list[Figure]:
    together, more = options.together, 10
    with system.cluster(max_pods=max(DEFAULT_MAX_PODS, together + more)):
        import_busybox(system, options)
        [seconds] = system.load("bench_pods.py", "together", together)
        system.load("bench_pods.py", "together", more)
        return [
            Figure(f"{together} pods at once, s", seconds),
            Figure(f"memory with {together + more} pods, MiB", memory_at_rest(system, options)),
        ]


def full_node(system: System, options: Namespace) -> list[Figure]:
    with system.cluster(max_pods=options.full):
        import_busybox(system, options)
        [seconds] = system.load("bench_pods.py", "together", options.full)
        return [
            Figure(f"{options.full} pods at once, s", seconds),
            Figure(f"memory with {options.full} pods, MiB", memory_at_rest(system, options)),
        ]


def requests(system: System, options: Namespace) -> list[Figure]:
    with system.cluster():
        gets, lists, creates = system.load("bench_objects.py", "rates", options.seconds)
    return [
        Figure("creates a second", creates, more_is_better=True),
        Figure("gets a second", gets, more_is_better=True),
        Figure("lists of 1,000 a second", lists, more_is_better=True),
    ]


def watchers(system: System, options: Namespace) -> list[Figure]:
    with system.cluster(Shape.API):
        [seconds] = system.load("bench_watchers.py", options.watchers)
    return [Figure(f"write to {options.watchers:,} watchers, p99, ms", 1000 * seconds)]


def objects(system: System, options: Namespace) -> list[Figure]:
    figures, stored = [], 0
    with system.cluster(Shape.API):
        for count in sorted(set(options.objects)):
            system.load("bench_objects.py", "add", count - stored)
            memory, stored = memory_at_rest(system, options), count
            [list_seconds] = system.load("bench_objects.py", "list", count)
            began = time.monotonic()
            system.run("restart", "--kill")
            figures += [
                Figure(f"{count:,} objects: memory, MiB", memory),
                Figure(f"{count:,} objects: restart, s", time.monotonic() - began),
                Figure(f"{count:,} objects: list, ms", 1000 * list_seconds),
            ]
            system.load("bench_objects.py", "expect", count)
    return figures


def burst(system: System, options: Namespace) -> list[Figure]:
    with system.cluster():
        before = memory_at_rest(system, options)
        system.load("bench_objects.py", "add", options.burst)
        during = system.memory_mib()
        system.load("bench_objects.py", "delete", options.burst)
        time.sleep(options.after_burst)
        return [
            Figure("memory before a burst, MiB", before),
            Figure(f"memory in a burst of {options.burst:,} objects, MiB", during),
            Figure(f"memory {options.after_burst} s after their deletion, MiB", system.memory_mib()),
        ]


def pull(system: System, options: Namespace) -> list[Figure]:
    arguments = (options.work / "registry", options.image_mb, *system.pull_command())
    seconds = median_of_clusters(system, Shape.NODE, options, "bench_pull.py", *arguments)
    return [Figure(f"pull and unpack {options.image_mb} MB, s", seconds)]


def size(system: System, _: Namespace) -> list[Figure]:
    return [Figure("programs, MB", sum(program.stat().st_size for program in system.programs()) / 1e6)]


def scheduler(system: System, options: Namespace) -> list[Figure]:
    def measure(count: int) -> Figure:
        load = (count, *system.scheduler_flags)
        seconds = median_of_clusters(system, Shape.API_AND_SCHEDULER, options, "bench_scheduler.py", *load)
        return Figure(f"schedule {count:,} pods, s", seconds)

    return [measure(options.scheduled * factor) for factor in ([1, 10] if isinstance(system, Coracle) else [1])]


def network(system: System, options: Namespace) -> list[Figure]:
    with system.cluster():
        change, answers = system.load("bench_network.py", options.services, system.dns_listener)
    return [Figure("endpoint change, ms", change), Figure("DNS answers a second", answers, more_is_better=True)]


def definitions(system: System, options: Namespace) -> list[Figure]:
    with system.cluster(Shape.API_AND_SCHEDULER):
        before = memory_at_rest(system, options)
        system.load("bench_definitions.py")
        return [Figure("100 definitions, MiB", memory_at_rest(system, options) - before)]


def agent(system: Coracle, options: Namespace) -> list[Figure]:
    # On a machine of its own, it shares no page of its binary with a server.
    own_binary = shutil.copy(system.binary, options.work / "coracle-agent")
    with system.control_plane():
        subprocess.check_output([own_binary, "dev", "add", f"{NAME}/agent"])
        time.sleep(options.idle)
        return [Figure("idle agent, MiB", proportional_mib(system.processes("agent")))]


def scale(system: Coracle, options: Namespace) -> list[Figure]:
    with system.control_plane("--cluster-cidr=10.64.0.0/14"):
        sizes = (options.nodes, options.nodes * options.pods_per_node, options.window)
        figures = json.loads(system.inside("bench_scale.py", *sizes, *system.processes()))
    return [Figure(title, value) for title, value in figures.items()]


COMPARED: dict[str, Callable[[System, Namespace], list[Figure]]] = {
    "node": node,
    "pods": pods,
    "requests": requests,
    "watchers": watchers,
    "objects": objects,
    "full-node": full_node,
    "burst": burst,
    "pull": pull,
    "size": size,
    "scheduler": scheduler,
    "network": network,
    "definitions": definitions,
}
CORACLE_ALONE: dict[str, Callable[[Coracle, Namespace], list[Figure]]] = {"agent": agent, "scale": scale}
