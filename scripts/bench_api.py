"""The API of the cluster that KUBECONFIG names, for the parts of the benchmark that run inside one."""

import base64
import http.client
import json
import resource
import ssl
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

PODS = "/api/v1/namespaces/default/pods"


def connect() -> Callable[[], http.client.HTTPSConnection]:
    config = json.loads(subprocess.check_output(["kubectl", "config", "view", "--raw", "--minify", "-o", "json"]))
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    with tempfile.NamedTemporaryFile() as pem:
        pem.write(b"\n".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")))
        pem.flush()
        tls.load_cert_chain(pem.name)
    return lambda: http.client.HTTPSConnection(cluster["server"].removeprefix("https://"), context=tls, timeout=60)


def send(
    api: http.client.HTTPSConnection, method: str, path: str, body: object = None, headers: dict[str, str] | None = None
) -> bytes:
    media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    content = None if body is None else json.dumps(body).encode()
    api.request(method, path, content, {"Content-Type": media_type, **(headers or {})})
    answer = api.getresponse()
    text = answer.read()
    if answer.status >= 300:
        raise RuntimeError(f"{method} {path}: {text.decode()}")
    return text


def watch(api: http.client.HTTPSConnection, query: str, headers: dict[str, str] | None = None) -> Iterator[Any]:
    """Opens it at once, and then yields each object. A server ends a watch that falls behind, so this one resumes."""

    def open_at(revision: str) -> http.client.HTTPResponse:
        api.close()
        api.request("GET", f"{query}&watch=1&resourceVersion={revision}", headers=headers or {})
        return api.getresponse()

    def follow(lines: http.client.HTTPResponse) -> Iterator[Any]:
        revision = "0"
        while True:
            for line in lines:
                event = json.loads(line)
                if event.get("type", "ERROR") == "ERROR":
                    raise RuntimeError(f"the watch of {query} gave {event}")
                revision = event["object"]["metadata"]["resourceVersion"]
                yield event["object"]
            lines = open_at(revision)

    return follow(open_at("0"))


def is_ready(item: Any) -> bool:
    return any(each["type"] == "Ready" and each["status"] == "True" for each in item["status"].get("conditions", []))


def percentile(samples: list[float], percent: int) -> float:
    return sorted(samples)[(len(samples) - 1) * percent // 100]


def allow_many_connections() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
