"""An HTTP proxy to the registry that the argument names. It cuts the first answer for each blob in half."""

import http.client
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

seen: set[str] = set()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        with open("requests", "a") as log:
            log.write(f"{self.path} {self.headers.get('Range', '')}\n")
        registry = http.client.HTTPConnection(sys.argv[1])
        registry.request("GET", self.path, headers=dict(self.headers))
        answer = registry.getresponse()
        body = answer.read()
        self.send_response(answer.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        is_cut = "/blobs/" in self.path and self.path not in seen
        seen.add(self.path)
        self.wfile.write(body[: len(body) // 2] if is_cut else body)


ThreadingHTTPServer(("127.0.0.1", 3128), Handler).serve_forever()
