"""An aggregated API with objects that it keeps in memory, and a stand-in for metrics-server."""

import threading
import uuid
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
ROOT = "/apis/far.example.com/v1"
METRICS = "/apis/metrics.k8s.io/v1beta1"
VERBS = ["create", "delete", "get", "list", "patch", "watch"]
KIND = {"group": "far.example.com", "version": "v1", "kind": "Thing"}


def resource(name: str, kind: str, namespaced: bool, verbs: list[str]) -> Json:
    return {"name": name, "singularName": kind.lower(), "kind": kind, "namespaced": namespaced, "verbs": verbs}


def discovery(root: str, *resources: Json) -> Json:
    return {"kind": "APIResourceList", "groupVersion": root.removeprefix("/apis/"), "resources": resources}


USAGE = {"metadata": {"name": "test"}, "window": "1s", "usage": {"cpu": "777m", "memory": "55Mi"}}
DOCUMENTS: dict[str, Json] = {
    ROOT: discovery(ROOT, resource("echoes", "Echo", False, ["get"]), resource("things", "Thing", True, VERBS)),
    METRICS: discovery(METRICS, resource("nodes", "NodeMetrics", False, ["get", "list"])),
    f"{METRICS}/nodes": {"apiVersion": "metrics.k8s.io/v1beta1", "kind": "NodeMetricsList", "items": [USAGE]},
    "/openapi/v2": {
        "parameters": {"pretty-1": {"name": "pretty", "in": "query", "type": "string"}},
        "paths": {
            f"{ROOT}/things": {
                "parameters": [{"$ref": "#/parameters/pretty-1"}],
                "get": {"responses": {"200": {"description": "OK", "schema": {"$ref": "#/definitions/far.Thing"}}}},
            }
        },
        "definitions": {
            "far.Thing": {
                "type": "object",
                "description": "A thing from afar.",
                "properties": {"pod": {"$ref": "#/definitions/io.k8s.api.core.v1.Pod"}},
                "x-kubernetes-group-version-kind": [KIND],
            },
            "io.k8s.api.core.v1.Pod": {"type": "object", "description": "An impostor."},
        },
    },
}


def failure(code: int, reason: str, name: str) -> tuple[int, Json]:
    return code, {"kind": "Status", "apiVersion": "v1", "code": code, "reason": reason, "details": {"name": name}}


class Things:
    """No watch tells of a thing whose name begins with `unseen`, as if it lagged."""

    def __init__(self) -> None:
        self.all: dict[tuple[str, str], Json] = {}
        self.events: list[Json] = []
        self.changed = threading.Condition()

    def write(self, sort: str, metadata: Json) -> tuple[int, Json]:
        key = metadata["namespace"], metadata["name"]
        # Far ahead of the cluster's revisions, with which these have nothing to do.
        metadata = {**metadata, "resourceVersion": str(10**15 + len(self.events) + 1)}
        self.all[key] = thing = {"apiVersion": "far.example.com/v1", "kind": "Thing", "metadata": metadata}
        if "deletionTimestamp" in metadata and not metadata.get("finalizers"):
            sort = "DELETED"
            del self.all[key]
        self.events.append({"type": "BOOKMARK" if key[1].startswith("unseen") else sort, "object": thing})
        self.changed.notify_all()
        return 200, thing

    def watch(self, after: str) -> Iterator[Json]:
        position = int(after) - 10**15
        while True:
            with self.changed:
                while len(self.events) <= position:
                    self.changed.wait()
            yield self.events[position]
            position += 1

    def answer(self, method: str, namespace: str, name: str, body: Json) -> tuple[int, Json]:
        with self.changed:
            if method == "POST":
                return self.write("ADDED", {**body["metadata"], "namespace": namespace, "uid": str(uuid.uuid4())})
            if not name:
                items = [thing for (own, _), thing in self.all.items() if namespace in ("", own)]
                metadata = {"resourceVersion": str(10**15 + len(self.events))}
                return 200, {
                    "apiVersion": "far.example.com/v1",
                    "kind": "ThingList",
                    "metadata": metadata,
                    "items": items,
                }
            if not (thing := self.all.get((namespace, name))):
                return failure(404, "NotFound", name)
            metadata, given = thing["metadata"], body.get("preconditions") or body.get("metadata") or {}
            if any(given.get(field) not in (None, metadata[field]) for field in ("uid", "resourceVersion")):
                return failure(409, "Conflict", name)
            if method == "GET":
                return 200, thing
            change = body["metadata"] if method == "PATCH" else {"deletionTimestamp": "2020-01-01T00:00:00Z"}
            return self.write("MODIFIED", {**metadata, **change})
