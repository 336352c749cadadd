"""Uses the pod `box`, which has logged one line and echoes on port 7, in each WebSocket protocol."""

import base64
import json
from collections.abc import Iterator

import websocket
from kubernetes import client, config, stream

config.load_kube_config()
settings = client.Configuration.get_default_copy()


def messages(path: str, protocol: str, root: str = "namespaces/default/pods/box") -> Iterator[bytes]:
    url = f"{settings.host.replace('https', 'wss')}/api/v1/{root}/{path}"
    tls = {"ca_certs": settings.ssl_ca_cert, "certfile": settings.cert_file, "keyfile": settings.key_file}
    socket = websocket.create_connection(url, sslopt=tls, timeout=60, subprotocols=["unknown", protocol])
    while (frame := socket.recv_data())[0] != websocket.ABNF.OPCODE_CLOSE:
        yield frame[1]


for version in ["", "v2.", "v3.", "v4.", "v5.", "base64.", "v4.base64."]:
    channels = [b""] * 4
    command = "command=sh&command=-c&command=echo+out%3Becho+err%3E%262%3Bexit+3"
    for message in messages(f"exec?stdout=1&stderr=1&{command}", f"{version}channel.k8s.io"):
        channels[message[0] % ord("0")] += base64.b64decode(message[1:]) if "base64" in version else message[1:]
    assert channels[1:3] == [b"out\n", b"err\n"], (version, channels)
    if version >= "v4":
        assert json.loads(channels[3])["details"]["causes"] == [{"reason": "ExitCode", "message": "3"}]
    else:
        assert channels[3].startswith(b"command terminated with non-zero exit code"), channels

from_kubelet = messages("exec/default/box/box?output=1&command=hostname", "v4.channel.k8s.io", "nodes/test/proxy")
assert b"\x01box\n" in list(from_kubelet)

assert b"".join(messages("log", "binary.k8s.io")) == b"logged\n"
assert b"".join(map(base64.b64decode, messages("log", "base64.binary.k8s.io"))) == b"logged\n"

core = client.CoreV1Api()
forward = stream.portforward(core.connect_get_namespaced_pod_portforward, "box", "default", ports="7,9")
forward.socket(7).sendall(b"ping")
assert forward.socket(7).recv(4) == b"ping"
assert forward.socket(9).recv(1) == b"" and "refused" in forward.error(9)
