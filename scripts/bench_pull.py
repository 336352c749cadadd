"""Runs inside a cluster. Serves an image from a registry on its loopback, and prints the seconds that a pull takes."""

import argparse
import gzip
import hashlib
import io
import json
import os
import platform
import random
import socket
import subprocess
import tarfile
import time
from http.client import HTTPConnection
from pathlib import Path

from busybox_image import add

HOST, PORT = "127.0.0.1", 5000
LAYERS = 5
OCI = "application/vnd.oci.image"


def digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def layer(index: int, size: int) -> bytes:
    """Many small files and some large ones. Their hexadecimal digits compress by about half."""
    out, dice = io.BytesIO(), random.Random(index)
    with tarfile.open(fileobj=out, mode="w") as tar:
        add(tar, f"layer-{index}", mode=0o755, kind=tarfile.DIRTYPE)
        while out.tell() < size:
            length = min(2 ** dice.randrange(9, 20), size - out.tell())
            add(tar, f"layer-{index}/file-{out.tell()}", dice.randbytes(length // 2).hex().encode())
    return out.getvalue()


def call(method: str, url: str, body: bytes = b"", media_type: str = "application/octet-stream") -> str:
    registry = HTTPConnection(HOST, PORT, timeout=120)
    registry.request(method, url, body, {"Content-Type": media_type})
    answer = registry.getresponse()
    if answer.status >= 300:
        raise RuntimeError(f"{method} {url}: {answer.read().decode()}")
    return answer.getheader("Location", "")


def upload(content: bytes, media_type: str) -> dict[str, object]:
    name = digest(content)
    call("PUT", f"{call('POST', '/v2/large/blobs/uploads/')}&digest={name}", content)
    return {"mediaType": media_type, "digest": name, "size": len(content)}


def push(megabytes: int) -> None:
    layers, unpacked = [], []
    for index in range(LAYERS):
        files = layer(index, megabytes * 1_000_000 // LAYERS)
        unpacked.append(digest(files))
        layers.append(upload(gzip.compress(files, compresslevel=1), f"{OCI}.layer.v1.tar+gzip"))
    architecture = "arm64" if platform.machine() == "aarch64" else "amd64"
    settings = {"architecture": architecture, "os": "linux", "rootfs": {"type": "layers", "diff_ids": unpacked}}
    config, media_type = upload(json.dumps(settings).encode(), f"{OCI}.config.v1+json"), f"{OCI}.manifest.v1+json"
    manifest = {"schemaVersion": 2, "mediaType": media_type, "config": config, "layers": layers}
    call("PUT", "/v2/large/manifests/1", json.dumps(manifest).encode(), media_type)


def await_registry() -> None:
    for _ in range(600):
        with socket.socket() as client:
            if client.connect_ex((HOST, PORT)) == 0:
                return
        time.sleep(0.05)
    raise TimeoutError("docker-registry does not listen")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the registry's; the image is made if it is missing")
    parser.add_argument("megabytes", type=int)
    parser.add_argument("pull", nargs=argparse.REMAINDER, help="a command, to which the image's name is added")
    options = parser.parse_args()
    is_new, config = not options.folder.exists(), options.folder.with_suffix(".json")
    storage = {"filesystem": {"rootdirectory": str(options.folder)}}
    config.write_text(json.dumps({"version": 0.1, "http": {"addr": f"{HOST}:{PORT}"}, "storage": storage}))
    quiet = subprocess.DEVNULL
    registry = subprocess.Popen(["docker-registry", "serve", config], stdout=quiet, stderr=quiet)
    try:
        await_registry()
        if is_new:
            push(options.megabytes)
        os.sync()
        began = time.monotonic()
        subprocess.run([*options.pull, f"{HOST}:{PORT}/large:1"], stdout=quiet, check=True, timeout=900)
        print(time.monotonic() - began)
    finally:
        registry.kill()


if __name__ == "__main__":
    main()
