"""Lists namespaces, then watches one ConfigMap's life twice: over HTTP and over a WebSocket."""

import json

import websocket
from kubernetes import client, config, watch

config.load_kube_config()
core = client.CoreV1Api()
print(*(namespace.metadata.name for namespace in core.list_namespace().items))

since = core.list_namespaced_config_map("default").metadata.resource_version
core.create_namespaced_config_map("default", {"metadata": {"name": "seen"}})
core.patch_namespaced_config_map("seen", "default", {"data": {"a": "b"}})
core.delete_namespaced_config_map("seen", "default")

events = watch.Watch().stream(core.list_namespaced_config_map, "default", resource_version=since, timeout_seconds=1)
print(*(event["type"] for event in events))

settings = client.Configuration.get_default_copy()
url = f"{settings.host.replace('https', 'wss')}/api/v1/namespaces/default/configmaps?watch=1&resourceVersion={since}"
tls = {"ca_certs": settings.ssl_ca_cert, "certfile": settings.cert_file, "keyfile": settings.key_file}
socket = websocket.create_connection(url, sslopt=tls, timeout=60)
print(*(json.loads(socket.recv())["type"] for _ in range(3)))
