"""Webhooks and an aggregated API, on port 8443. Arguments: certificate, key, the authority of front proxies."""

import base64
import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


def patched(*operations: Json) -> Json:
    patch = base64.b64encode(json.dumps(operations).encode()).decode()
    return {"allowed": True, "patchType": "JSONPatch", "patch": patch}


def convert(widget: Json, api_version: str) -> Json:
    old, new = ("size", "length") if api_version.endswith("v2") else ("length", "size")
    return {**widget, "apiVersion": api_version, "spec": {new: widget["spec"][old]}}


def review(path: str, request: Json) -> Json:
    match path.split("/")[1:]:
        case ["convert"]:
            converted = [convert(widget, request["desiredAPIVersion"]) for widget in request["objects"]]
            return {"result": {"status": "Success"}, "convertedObjects": converted}
        case ["append", letter]:
            trail = request["object"]["data"]["trail"] + letter
            return patched({"op": "add", "path": "/data/trail", "value": trail})
        case ["move"]:
            return patched({"op": "add", "path": "/metadata/namespace", "value": "kube-system"})
        case ["slow"]:
            time.sleep(30)
            return {"allowed": True}
        case _:
            version = (request["object"] or request["oldObject"])["apiVersion"]
            seen = f"{request['operation']} {version} by {request['userInfo']['username']}, dry: {request['dryRun']}"
            return {"allowed": False, "status": {"code": 403, "message": seen}, "warnings": ["think again"]}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, body: Json) -> None:
        data = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = asked.pop("request")
        self.answer({**asked, "response": {"uid": request["uid"], **review(self.path.split("?")[0], request)}})

    def do_GET(self) -> None:
        if self.path.split("?")[0].endswith("/v1"):
            echoes = {"name": "echoes", "singularName": "echo", "kind": "Echo", "namespaced": False, "verbs": ["get"]}
            self.answer({"kind": "APIResourceList", "groupVersion": "far.example.com/v1", "resources": [echoes]})
            return
        proxy = dict(part[0] for part in self.connection.getpeercert()["subject"])["commonName"]
        seen = {"proxy": proxy, "users": self.headers.get_all("X-Remote-User")}
        self.answer({"apiVersion": "far.example.com/v1", "kind": "Echo", "metadata": {"name": "me"}, **seen})

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(sys.argv[1], sys.argv[2])
    tls.load_verify_locations(sys.argv[3])
    tls.verify_mode = ssl.CERT_OPTIONAL
    server = ThreadingHTTPServer(("", 8443), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    print("listening", flush=True)
    server.serve_forever()


main()
