"""An operator that keeps a ConfigMap for each Widget, and leaves another behind when the Widget goes."""

from typing import Any

import kopf
from kubernetes import client, config  # type: ignore[import-untyped]

config.load_kube_config()
core = client.CoreV1Api()


@kopf.on.create("widgets")
def created(name: str, namespace: str | None, spec: kopf.Spec, patch: kopf.Patch, **_: Any) -> None:
    child = {"metadata": {"name": name}, "data": {"size": str(spec["size"])}}
    kopf.adopt(child)
    core.create_namespaced_config_map(namespace, child)
    patch.status["size"] = spec["size"]


@kopf.on.update("widgets")
def updated(name: str, namespace: str | None, spec: kopf.Spec, patch: kopf.Patch, **_: Any) -> None:
    core.patch_namespaced_config_map(name, namespace, {"data": {"size": str(spec["size"])}})
    patch.status["size"] = spec["size"]


@kopf.on.delete("widgets")
def deleted(name: str, namespace: str | None, **_: Any) -> None:
    core.create_namespaced_config_map(namespace, {"metadata": {"name": f"{name}-was-here"}})
