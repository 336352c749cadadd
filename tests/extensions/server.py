"""Webhooks and an aggregated API, on port 8443. Arguments: certificate, key, the authority of front proxies."""

import base64
import hashlib
import json
import re
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from far_api import DOCUMENTS, ROOT, Json, Things, failure

THINGS = Things()
WEBSOCKET_MARK = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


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

    def answer(self, code: int, body: Json) -> None:
        data = json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def serve(self) -> None:
        url, body = urlsplit(self.path), json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        path, query = unquote(url.path), parse_qs(url.query)
        if "request" in body:
            request = body.pop("request")
            self.answer(200, {**body, "response": {"uid": request["uid"], **review(path, request)}})
        elif path in DOCUMENTS:
            self.answer(200, DOCUMENTS[path])
        elif self.headers["Upgrade"]:
            self.greet_by_websocket()
        elif "watch" in query:
            self.stream(query["resourceVersion"][0])
        elif found := re.fullmatch(f"{ROOT}(?:/namespaces/([^/]+))?/things/?(.*)", path):
            self.answer(*THINGS.answer(self.command, found[1] or "", found[2], body))
        elif path.startswith(f"{ROOT}/echoes"):
            proxy = dict(part[0] for part in self.connection.getpeercert()["subject"])["commonName"]
            seen = {"proxy": proxy, "users": self.headers.get_all("X-Remote-User")}
            self.answer(200, {"apiVersion": "far.example.com/v1", "kind": "Echo", "metadata": {"name": "me"}, **seen})
        else:
            self.answer(*failure(404, "NotFound", ""))

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def stream(self, after: str) -> None:
        self.send_response(200)
        self.send_header("Connection", "close")
        self.end_headers()
        for event in THINGS.watch(after):
            self.wfile.write(json.dumps(event).encode() + b"\n")

    def greet_by_websocket(self) -> None:
        """Answers one short message with the same, and the user's name."""
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_MARK).encode()).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof).decode())
        self.end_headers()
        _, length, *mask = self.rfile.read(6)
        text = bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(length & 127)))
        text += f", {self.headers['X-Remote-User']}".encode()
        self.wfile.write(bytes([0x81, len(text)]) + text)
        self.close_connection = True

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
