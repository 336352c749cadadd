"""Attaches to the pod `box`, and fetches its /etc/hostname through a forwarded port, straight from a kubelet."""

import ssl
import sys

from websockets.sync.client import connect

base, authority, token = sys.argv[1:]


def stream(path):
    return connect(
        base + path,
        ssl=ssl.create_default_context(cafile=authority),
        additional_headers={"Authorization": f"Bearer {token}"},
        subprotocols=["v4.channel.k8s.io"],
        proxy=None,
    )


with stream("/attach/default/box/box?output=1") as socket:
    print(next(message[1:] for message in socket if len(message) > 1).decode().split()[0])

with stream("/portForward/default/box?port=80") as socket:
    socket.send(b"\0GET /hostname HTTP/1.0\r\n\r\n")
    answer = b""
    while not answer.partition(b"\r\n\r\n")[2]:
        answer += socket.recv()[1:]
    print(answer.partition(b"\r\n\r\n")[2].decode())
