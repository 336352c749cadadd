"""Runs inside a cluster. Prints the seconds from the first pod's creation until a watch shows the last one bound."""

import argparse
import http.client
import os
import re
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench_api import PODS, connect, send

NODES = 100
CLIENTS = 32


def add_node(api: http.client.HTTPSConnection, index: int) -> None:
    name = f"node-{index}"
    labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": f"zone-{index % 4}"}
    room = {"cpu": "32", "memory": "128Gi", "pods": "110"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    send(api, "POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
    # No controller runs that would lift the taint of a new node.
    send(api, "PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})


def add_pods(api: http.client.HTTPSConnection, indexes: range) -> None:
    container = {"name": "app", "image": "app:1", "resources": {"requests": {"cpu": "100m", "memory": "200Mi"}}}
    for index in indexes:
        metadata = {"name": f"pod-{index}", "labels": {"app": "bench"}}
        send(api, "POST", PODS, {"metadata": metadata, "spec": {"containers": [container]}})


def bindings(watch: http.client.HTTPSConnection) -> Iterator[None]:
    """Yields for each pod that is bound. kube-apiserver ends a watch that falls behind, so this one resumes."""
    revision = "0"
    while True:
        watch.close()
        watch.request("GET", f"{PODS}?watch=1&resourceVersion={revision}&fieldSelector=spec.nodeName!%3D")
        for event in watch.getresponse():
            found = re.search(rb'"resourceVersion":"(\d+)"', event)
            if not found or not event.startswith(b'{"type":"ADDED"'):
                raise RuntimeError(f"the watch gave {event[:300]!r}")
            revision = found[1].decode()
            yield


def await_bindings(events: Iterator[None], count: int) -> None:
    for _ in range(count):
        next(events)


def measure(pods: int) -> float:
    connection = connect()
    api, watch, clients = connection(), connection(), [connection() for _ in range(CLIENTS)]
    send(api, "POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
    # A scheduler spreads the pods of a Service, which makes it count those that it has placed.
    service = {"metadata": {"name": "bench"}, "spec": {"selector": {"app": "bench"}, "ports": [{"port": 80}]}}
    send(api, "POST", "/api/v1/namespaces/default/services", service)
    for index in range(NODES):
        add_node(api, index)
    events = bindings(watch)
    # The clock starts once one pod has shown that the scheduler is up.
    add_pods(api, range(pods, pods + 1))
    await_bindings(events, 1)
    for client in clients:
        client.connect()
    began = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as pool:
        creations = pool.map(add_pods, clients, [range(first, pods, CLIENTS) for first in range(CLIENTS)])
        try:
            await_bindings(events, pods)
            return time.monotonic() - began
        finally:
            list(creations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pods", type=int)
    parser.add_argument("--start-kube-scheduler", action="store_true")
    options = parser.parse_args()
    if options.pods >= NODES * 110:
        parser.error(f"{NODES} nodes hold fewer than {NODES * 110} pods")
    flags = ["--leader-elect=false", "--kube-api-qps=10000", "--kube-api-burst=10000"]
    command = ["kube-scheduler", f"--kubeconfig={os.environ['KUBECONFIG']}", *flags]
    scheduler = subprocess.Popen(command, stderr=subprocess.DEVNULL) if options.start_kube_scheduler else None
    try:
        print(measure(options.pods))
    finally:
        if scheduler:
            scheduler.kill()


if __name__ == "__main__":
    main()
