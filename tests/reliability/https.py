"""A small client of the API, which hides no failure and repeats no request."""

import base64
import http.client
import json
import re
import ssl
import tempfile
import threading
from typing import Any

from trial import PATIENCE

DEFAULT = "/api/v1/namespaces/default"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
NODE_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
# After one of these, a write may or may not have happened.
BROKEN = (OSError, http.client.HTTPException)


class Api:
    def __init__(self, kubeconfig: str) -> None:
        fields = dict(re.findall(r"([\w-]+): (\S+)", kubeconfig))
        authority, certificate, key = (
            base64.b64decode(fields[f"{name}-data"])
            for name in ("certificate-authority", "client-certificate", "client-key")
        )
        self.tls = ssl.create_default_context(cadata=authority.decode())
        with tempfile.NamedTemporaryFile() as pem:
            pem.write(certificate + key)
            pem.flush()
            self.tls.load_cert_chain(pem.name)
        self.port = int(fields["server"].rsplit(":", 1)[1])
        self.of_thread = threading.local()

    def connect(self, timeout: float = PATIENCE) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls, timeout=timeout)

    def ask(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        connection = vars(self.of_thread).pop("connection", None) or self.connect()
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        content = None if body is None else json.dumps(body).encode()
        connection.request(method, path, content, {"Content-Type": media_type})
        answer = connection.getresponse()
        text = answer.read().decode()
        self.of_thread.connection = connection
        return answer.status, json.loads(text) if text.startswith("{") else text

    def reconnect(self) -> None:
        vars(self.of_thread).clear()

    def do(self, method: str, path: str, body: object = None) -> Any:
        code, answer = self.ask(method, path, body)
        assert code < 300, f"{method} {path}: {code} {answer}"
        return answer

    def get(self, path: str) -> Any:
        return self.do("GET", path)
