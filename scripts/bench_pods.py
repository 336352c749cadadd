"""Runs inside a cluster. Prints the seconds from creating pods until a watch shows them Ready."""

import argparse
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from typing import Any

from bench_api import PODS, connect, is_ready, send, watch

IMAGE = "docker.io/library/busybox:bench"
CLIENTS = 50
PATIENCE_SECONDS = 900


def create(api: HTTPSConnection, names: list[str]) -> None:
    container = {"name": "idle", "image": IMAGE, "command": ["sleep", "3600"]}
    for name in names:
        send(api, "POST", PODS, {"metadata": {"name": name}, "spec": {"containers": [container]}})


def seconds_to_ready(clients: list[HTTPSConnection], changes: Iterator[Any], names: list[str]) -> float:
    waiting, shares = set(names), [names[first :: len(clients)] for first in range(len(clients))]
    with ThreadPoolExecutor(len(clients)) as pool:
        began = time.monotonic()
        creations = pool.map(create, clients, shares)
        try:
            while waiting:
                pod = next(changes)
                if pod["status"]["phase"] == "Failed" or time.monotonic() - began > PATIENCE_SECONDS:
                    raise RuntimeError(f"{len(waiting)} pods do not become Ready; the last change was {pod['status']}")
                if is_ready(pod):
                    waiting.discard(pod["metadata"]["name"])
            return time.monotonic() - began
        finally:
            list(creations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("order", choices=["one-by-one", "together"])
    parser.add_argument("count", type=int)
    options = parser.parse_args()
    connection, is_together = connect(), options.order == "together"
    clients = [connection() for _ in range(min(CLIENTS, options.count) if is_together else 1)]
    for client in clients:
        client.connect()
    watcher = connection()
    watcher.timeout = PATIENCE_SECONDS
    changes, names = watch(watcher, f"{PODS}?"), [f"bench-{os.getpid()}-{index}" for index in range(options.count)]
    for batch in [names] if is_together else [[name] for name in names]:
        print(seconds_to_ready(clients, changes, batch))
        time.sleep(0.3)


if __name__ == "__main__":
    main()
