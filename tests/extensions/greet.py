"""Says hello over a WebSocket to the aggregated API, as the user `ada`, and prints the answer."""

import websocket
from kubernetes import client, config

config.load_kube_config()
own = client.Configuration.get_default_copy()
socket = websocket.create_connection(
    own.host.replace("https", "wss") + "/apis/far.example.com/v1/echoes/me",
    sslopt={"ca_certs": own.ssl_ca_cert, "certfile": own.cert_file, "keyfile": own.key_file},
    header=["Impersonate-User: ada"],
    timeout=60,
)
socket.send("hello")
print(socket.recv())
