"""The API of the cluster that KUBECONFIG names, for the parts of the benchmark that run inside one."""

import base64
import http.client
import json
import ssl
import subprocess
import tempfile
from collections.abc import Callable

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


def send(api: http.client.HTTPSConnection, method: str, path: str, body: object) -> None:
    media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
    api.request(method, path, json.dumps(body).encode(), {"Content-Type": media_type})
    answer = api.getresponse()
    text = answer.read().decode()
    if answer.status >= 300:
        raise RuntimeError(f"{method} {path}: {text}")
