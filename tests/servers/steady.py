"""Creates ConfigMaps through all the servers named, and watches them, until stdin ends. Prints what it saw, as JSON."""

import itertools
import json
import os
import sys
import threading
import time

from kubernetes import client, config, watch
from kubernetes.client import ApiException
from urllib3.exceptions import HTTPError

acknowledged, watched, done = [], [], threading.Event()


def connect(address):
    settings = client.Configuration()
    config.load_kube_config(os.environ["KUBECONFIG"], client_configuration=settings)
    settings.host, settings.retries = f"https://{address}:6443", 0
    return client.CoreV1Api(client.ApiClient(settings))


def write(address):
    api = connect(address)
    for number in range(20000):
        if done.wait(0.05):
            return
        metadata = {"name": f"{address}-{number}", "labels": {"steady": "yes"}}
        try:
            made = api.create_namespaced_config_map("default", {"metadata": metadata}, _request_timeout=3)
            acknowledged.append(f"{made.metadata.name}@{made.metadata.resource_version}")
        except (ApiException, HTTPError):
            time.sleep(0.3)


def follow(addresses, revision):
    """Never lists again, so whatever a watch skips stays missing."""
    for address in itertools.cycle(addresses):
        try:
            options = {"label_selector": "steady", "resource_version": revision, "timeout_seconds": 2}
            stream = watch.Watch().stream
            for event in stream(connect(address).list_namespaced_config_map, "default", **options, _request_timeout=3):
                revision = event["object"].metadata.resource_version
                watched.append(f"{event['object'].metadata.name}@{revision}")
        except (ApiException, HTTPError):
            time.sleep(0.1)


def main(reliable, *addresses):
    start = connect(reliable).list_namespaced_config_map("default").metadata.resource_version
    writers = [threading.Thread(target=write, args=[address]) for address in addresses]
    threading.Thread(target=follow, args=[addresses, start], daemon=True).start()
    for writer in writers:
        writer.start()
    sys.stdin.read()
    done.set()
    for writer in writers:
        writer.join()
    listing = connect(reliable).list_namespaced_config_map("default", label_selector="steady")
    items = sorted(listing.items, key=lambda item: int(item.metadata.resource_version))
    stored = [f"{item.metadata.name}@{item.metadata.resource_version}" for item in items]
    deadline = time.monotonic() + 60
    while stored[-1] not in watched and time.monotonic() < deadline:
        time.sleep(0.1)
    # A write whose client has given up may be made after the list.
    until_list = [write for write in watched if int(write.split("@")[1]) <= int(listing.metadata.resource_version)]
    print(json.dumps({"acknowledged": acknowledged, "watched": until_list, "stored": stored}))


main(*sys.argv[1:])
