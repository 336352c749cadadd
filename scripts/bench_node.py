"""A simulated node: it registers, keeps its Lease, watches its own pods, and reports each as Ready."""

import ipaddress
import json
import random
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http.client import HTTPSConnection
from typing import Any

from bench_api import send, watch

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
RENEWAL_SECONDS = 10


def now(fraction: str = "") -> str:
    return datetime.now(UTC).strftime(f"%Y-%m-%dT%H:%M:%S{fraction}Z")


def running(pod: Any, address: str, host_address: str) -> dict[str, object]:
    began, kinds = now(), ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
    containers = [
        {
            "name": container["name"],
            "image": container["image"],
            "imageID": f"sha256:{0:064}",
            "containerID": f"simulated://{random.randbytes(32).hex()}",
            "ready": True,
            "started": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": began}},
        }
        for container in pod["spec"]["containers"]
    ]
    return {
        "phase": "Running",
        "startTime": began,
        "hostIP": host_address,
        "hostIPs": [{"ip": host_address}],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": began} for kind in kinds],
        "containerStatuses": containers,
    }


class Node:
    def __init__(self, index: int, connection: Callable[[], HTTPSConnection]) -> None:
        self.name, self.zone, self.connection = f"node-{index}", f"zone-{index % 4}", connection
        # Nothing is ever sent there.
        self.address = str(ipaddress.ip_address("198.18.0.1") + index)
        # So that the Node authoriser, NodeRestriction and flow control treat it as a kubelet.
        self.identity = {"Impersonate-User": f"system:node:{self.name}", "Impersonate-Group": "system:nodes"}

    def register(self, api: HTTPSConnection) -> None:
        room = {"cpu": "32", "memory": "128Gi", "pods": "110"}
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": now(), "lastTransitionTime": now()}
        addresses = [{"type": "InternalIP", "address": self.address}]
        status = {"capacity": room, "allocatable": room, "conditions": [ready], "addresses": addresses}
        labels = {"kubernetes.io/hostname": self.name, "topology.kubernetes.io/zone": self.zone}
        node = {"metadata": {"name": self.name, "labels": labels}, "status": status}
        send(api, "POST", "/api/v1/nodes", node, self.identity)
        spec = {"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": now(".%f")}
        send(api, "POST", LEASES, {"metadata": {"name": self.name}, "spec": spec}, self.identity)

    def keep_lease(self) -> None:
        api = self.connection()
        time.sleep(random.uniform(0, RENEWAL_SECONDS))
        while True:
            send(api, "PATCH", f"{LEASES}/{self.name}", {"spec": {"renewTime": now(".%f")}}, self.identity)
            time.sleep(RENEWAL_SECONDS)

    def run_pods(self) -> None:
        api, watcher = self.connection(), self.connection()
        started: set[str] = set()
        watcher.timeout = None
        for pod in watch(watcher, f"/api/v1/pods?fieldSelector=spec.nodeName={self.name}", self.identity):
            metadata = pod["metadata"]
            if metadata["uid"] in started:
                continue
            if not started:
                block = ipaddress.ip_network(self.pod_range(api))
            started.add(metadata["uid"])
            path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/status"
            status = running(pod, str(block[1 + len(started)]), self.address)
            send(api, "PATCH", path, {"status": status}, self.identity)

    def pod_range(self, api: HTTPSConnection) -> str:
        return str(json.loads(send(api, "GET", f"/api/v1/nodes/{self.name}", None, self.identity))["spec"]["podCIDR"])
