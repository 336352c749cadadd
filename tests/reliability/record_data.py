"""Adds the data folder that a release's binary writes to those that every later build must open."""

import json

from cluster import Cluster
from https import DEFAULT
from power_cuts import image_archive
from stored_data import FIXTURES
from trial import Trial, eventually, shell

DEFINITION = {
    "group": "example.com",
    "scope": "Cluster",
    "names": {"plural": "boats", "kind": "Boat"},
    "versions": [
        {
            "name": "v1",
            "served": True,
            "storage": True,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        }
    ],
}


def run(trial: Trial) -> None:
    cluster = Cluster(trial, "--api-only")
    definitions, boats = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "/apis/example.com/v1/boats"
    cluster.api.do("POST", definitions, {"metadata": {"name": "boats.example.com"}, "spec": DEFINITION})
    eventually("boats are served", lambda: cluster.api.ask("GET", boats)[0] == 200)
    objects: list[tuple[str, str, dict[str, object]]] = [
        (f"{DEFAULT}/configmaps", "small", {"data": {"a": "één"}}),
        (f"{DEFAULT}/configmaps", "large", {"data": {"a": "x" * 300_000}}),
        (f"{DEFAULT}/secrets", "secret", {"stringData": {"a": "b"}}),
        (f"{DEFAULT}/services", "service", {"spec": {"type": "NodePort", "ports": [{"port": 80}]}}),
        (boats, "boat", {"apiVersion": "example.com/v1", "kind": "Boat", "oars": 1}),
    ]
    paths = [f"{definitions}/boats.example.com", DEFAULT]
    for collection, name, fields in objects:
        cluster.api.do("POST", collection, {"metadata": {"name": name}, **fields})
        paths.append(f"{collection}/{name}")
    (cluster.folder / "expected.json").write_text(json.dumps({path: cluster.api.get(path) for path in paths}))
    image_archive(trial.folder / "image.tar", "fixture:1", {"file": b"content"})
    cluster.admin("image", "import", trial.folder / "image.tar")
    cluster.admin("snapshot", "save")
    cluster.end_abruptly()
    FIXTURES.mkdir(exist_ok=True)
    fixture = FIXTURES / (shell(trial.binary, "--version").stdout.split()[1] + ".tar.gz")
    assert not fixture.exists(), f"{fixture} exists, and what a release wrote is never replaced"
    shell("tar", "-czf", fixture, "-C", cluster.folder, "data", "expected.json")
    print(fixture)
