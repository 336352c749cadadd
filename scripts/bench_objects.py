"""Runs inside a cluster. Works on ConfigMaps of 1 KB, as a service account. h2load makes the load."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from http.client import HTTPSConnection

from bench_api import connect, send

NAMESPACE = "objects"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
ACCOUNTS = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts"
ROLES = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}"
CONNECTIONS = 32
LISTED = 1000
LISTERS = 4
# Where controllers run, they keep this one in every namespace.
AUTHORITY = "kube-root-ca.crt"


def grant_access(api: HTTPSConnection) -> None:
    named = {"metadata": {"name": "load"}}
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "get", "list"]}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "load"}
    subject = {"kind": "ServiceAccount", "name": "load", "namespace": NAMESPACE}
    send(api, "POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    send(api, "POST", ACCOUNTS, named)
    send(api, "POST", f"{ROLES}/roles", {**named, "rules": [rule]})
    send(api, "POST", f"{ROLES}/rolebindings", {**named, "roleRef": role, "subjects": [subject]})
    # kube-apiserver authorises from a cache.
    time.sleep(1)


class Load:
    def __init__(self, api: HTTPSConnection) -> None:
        if not json.loads(send(api, "GET", f"/api/v1/namespaces?fieldSelector=metadata.name={NAMESPACE}"))["items"]:
            grant_access(api)
        self.token = json.loads(send(api, "POST", f"{ACCOUNTS}/load/token", {"spec": {}}))["status"]["token"]
        self.url = f"https://{api.host}:{api.port}{CONFIG_MAPS}"

    def run(self, path: str, connections: int, *flags: str) -> int:
        """Returns how many requests succeeded."""
        headers = [f"--header=Authorization: Bearer {self.token}", "--header=Content-Type: application/json"]
        command = ["h2load", "--h1", f"--clients={connections}", "-N", "60", *headers, *flags, self.url + path]
        report = subprocess.check_output(command, text=True)
        counts = re.search(r"requests: .* (\d+) succeeded, (\d+) failed", report)
        # A generated name may be taken.
        if not counts or int(counts[1]) <= 1000 * int(counts[2]):
            raise RuntimeError(f"requests to {self.url + path} have failed:\n{report}")
        return int(counts[1])

    def create(self, connections: int, extent: str) -> int:
        with tempfile.NamedTemporaryFile("w") as body:
            json.dump({"metadata": {"generateName": "load-"}, "data": {"key": "x" * 1024}}, body)
            body.flush()
            return self.run("", connections, extent, f"--data={body.name}")

    def add(self, count: int) -> None:
        while count > 0:
            count -= self.create(min(CONNECTIONS, count), f"--requests={count}")


def print_rates(api: HTTPSConnection, seconds: int) -> None:
    """Of gets, lists and creates. Those come last, since the faster system ends with the larger store."""
    load, duration = Load(api), f"--duration={seconds}"
    load.add(LISTED)
    name = json.loads(send(api, "GET", f"{CONFIG_MAPS}?limit=2"))["items"][-1]["metadata"]["name"]
    loads: dict[str, Callable[[], int]] = {
        "gets": lambda: load.run(f"/{name}", CONNECTIONS, duration),
        "lists": lambda: load.run("", LISTERS, duration),
        "creates": lambda: load.create(CONNECTIONS, duration),
    }
    for title, run in loads.items():
        before = os.times()
        print(run() / seconds)
        after = os.times()
        used = after.children_user + after.children_system - before.children_user - before.children_system
        # It has one thread, so near 100% the figure is its own limit.
        print(f"{title}: h2load took {used / seconds:.0%} of a core", file=sys.stderr)


def list_seconds(api: HTTPSConnection, count: int) -> float:
    began = time.monotonic()
    listed = send(api, "GET", CONFIG_MAPS)
    seconds, found = time.monotonic() - began, listed.count(b'"generateName":"load-"')
    if found != count:
        raise RuntimeError(f"{found} objects are listed, not {count}")
    return seconds


def expect(api: HTTPSConnection, count: int) -> None:
    """Just after its start, kube-apiserver refuses a list until its cache is full."""
    for _ in range(120):
        try:
            list_seconds(api, count)
            return
        except RuntimeError as error:
            if "TooManyRequests" not in str(error):
                raise
        time.sleep(1)
    list_seconds(api, count)


def delete(api: HTTPSConnection, count: int) -> None:
    """In pages, each of which ends within the server's limit for a request."""
    page = 500
    for _ in range(0, count, page):
        send(api, "DELETE", f"{CONFIG_MAPS}?limit={page}&fieldSelector=metadata.name!%3D{AUTHORITY}")
    list_seconds(api, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["rates", "add", "list", "expect", "delete"])
    parser.add_argument("amount", type=int, help="seconds for rates; otherwise objects")
    options, api = parser.parse_args(), connect()()
    match options.action:
        case "rates":
            print_rates(api, options.amount)
        case "add":
            Load(api).add(options.amount)
        case "list":
            print(statistics.median(list_seconds(api, options.amount) for _ in range(3)))
        case "expect":
            expect(api, options.amount)
        case "delete":
            delete(api, options.amount)


if __name__ == "__main__":
    main()
