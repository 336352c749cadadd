"""Runs inside a cluster with no node. Rolls Deployments out onto simulated nodes, and prints the figures as JSON."""

import argparse
import json
import multiprocessing
import os
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from http.client import HTTPSConnection

from bench_api import allow_many_connections, connect, is_ready, percentile, send
from bench_node import Node
from bench_usage import cpu_seconds, peak_resident_mib, proportional_mib

REPLICAS = 100
DEPLOYMENTS_IN_NAMESPACE = 10
PATIENCE_SECONDS = 900
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def simulate(count: int) -> None:
    """In a process of its own, so that its threads do not delay the requests that are timed."""

    def give_up(fault: threading.ExceptHookArgs) -> None:
        traceback.print_exception(fault.exc_value)
        os._exit(1)

    threading.excepthook = give_up
    allow_many_connections()
    connection = connect()
    api = connection()
    for index in range(count):
        node = Node(index, connection)
        node.register(api)
        for work in (node.keep_lease, node.run_pods):
            threading.Thread(target=work).start()
    threading.Event().wait()


def deploy(pods: int) -> None:
    api = connect()()
    container = {"name": "app", "image": "app:1", "resources": {"requests": {"cpu": "100m", "memory": "200Mi"}}}
    for index, first in enumerate(range(0, pods, REPLICAS)):
        namespace, labels = f"team-{index // DEPLOYMENTS_IN_NAMESPACE}", {"app": f"app-{index}"}
        if index % DEPLOYMENTS_IN_NAMESPACE == 0:
            send(api, "POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
        deployment = {
            "replicas": min(REPLICAS, pods - first),
            "selector": {"matchLabels": labels},
            "template": template,
        }
        for path, spec in [
            (f"/api/v1/namespaces/{namespace}/services", {"selector": labels, "ports": [{"port": 80}]}),
            (f"/apis/apps/v1/namespaces/{namespace}/deployments", deployment),
        ]:
            send(api, "POST", path, {"metadata": {"name": labels["app"]}, "spec": spec})


def count_usable_nodes(api: HTTPSConnection) -> int:
    nodes = json.loads(send(api, "GET", "/api/v1/nodes"))["items"]
    return sum(is_ready(node) and "podCIDR" in node["spec"] and not node["spec"].get("taints") for node in nodes)


def count_ready_pods(api: HTTPSConnection) -> int:
    deployments = json.loads(send(api, "GET", "/apis/apps/v1/deployments"))["items"]
    return sum(deployment["status"].get("readyReplicas", 0) for deployment in deployments)


def milliseconds(api: HTTPSConnection, method: str, path: str, body: object = None) -> float:
    began = time.monotonic()
    send(api, method, path, body)
    return 1000 * (time.monotonic() - began)


def probe_until(api: HTTPSConnection, is_done: Callable[[], bool], phase: str) -> dict[str, float]:
    """Times a few requests, ten times a second. Fails if a node or the rollout does."""
    samples: dict[str, list[float]] = defaultdict(list)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not samples or not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{phase}: not done within {PATIENCE_SECONDS} s")
        for _ in range(10):
            change = {"data": {"time": str(time.monotonic())}}
            samples["get"].append(milliseconds(api, "GET", "/api/v1/nodes/node-0"))
            samples["write"].append(milliseconds(api, "PATCH", f"{CONFIG_MAPS}/probe", change))
            samples["list"].append(milliseconds(api, "GET", "/api/v1/namespaces/team-0/pods?labelSelector=app=app-0"))
            time.sleep(0.1)
    return {
        f"{phase}: {request}, p{percent}, ms": percentile(times, percent)
        for request, times in samples.items()
        for percent in (50, 99)
    }


def measure(options: argparse.Namespace, check_helpers: Callable[[], None]) -> dict[str, float]:
    api, deadline = connect()(), time.monotonic() + PATIENCE_SECONDS
    send(api, "POST", CONFIG_MAPS, {"metadata": {"name": "probe"}})
    while count_usable_nodes(api) < options.nodes:
        check_helpers()
        if time.monotonic() > deadline:
            raise TimeoutError("the nodes do not become usable")
        time.sleep(1)
    figures = {f"memory with {options.nodes} nodes, MiB": proportional_mib(options.server)}

    def is_rolled_out() -> bool:
        check_helpers()
        return bool(count_ready_pods(api) == options.pods)

    began = time.monotonic()
    deploying = threading.Thread(target=deploy, args=[options.pods])
    deploying.start()
    figures |= probe_until(api, is_rolled_out, "rollout")
    figures[f"{options.pods:,} pods Ready, s"] = time.monotonic() - began

    began, cpu = time.monotonic(), cpu_seconds(options.server)
    figures |= probe_until(api, lambda: time.monotonic() - began >= options.seconds, "steady")
    figures["steady: CPU, % of a core"] = 100 * (cpu_seconds(options.server) - cpu) / (time.monotonic() - began)
    figures["steady: memory, MiB"] = proportional_mib(options.server)
    figures["list of all pods, ms"] = milliseconds(api, "GET", "/api/v1/pods")
    figures["peak resident memory, MiB"] = peak_resident_mib(options.server)
    if not is_rolled_out() or count_usable_nodes(api) < options.nodes:
        raise RuntimeError("nodes or pods have stopped being ready")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int)
    parser.add_argument("pods", type=int)
    parser.add_argument("seconds", type=int, help="how long the cluster is observed after the rollout")
    parser.add_argument("server", type=int, nargs="+", help="the ids of its processes")
    options = parser.parse_args()
    nodes = multiprocessing.Process(target=simulate, args=[options.nodes])
    nodes.start()
    faults: list[threading.ExceptHookArgs] = []
    threading.excepthook = faults.append

    def check_helpers() -> None:
        if faults:
            raise RuntimeError("the Deployments cannot be created") from faults[0].exc_value
        if not nodes.is_alive():
            raise RuntimeError("a simulated node has failed; its error is above")

    try:
        print(json.dumps(measure(options, check_helpers)))
    finally:
        nodes.kill()


if __name__ == "__main__":
    main()
