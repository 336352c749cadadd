"""What the drivers share. Each takes a folder, where it records its calls and reads how to misbehave."""

import concurrent.futures
import json
import pathlib
import sys
import time

import grpc
from google.protobuf import json_format

sys.path.append(str(pathlib.Path(__file__).parents[3] / "src/protocols/proto"))

FOLDER = pathlib.Path(sys.argv[1])
KUBELET = pathlib.Path("/var/lib/kubelet")


def mood():
    return (FOLDER / "mood").read_text()


def record(method, message):
    fields = json_format.MessageToDict(message, preserving_proto_field_name=True) if message else {}
    with (FOLDER / "calls").open("a") as calls:
        print(json.dumps({"method": method, **fields}), file=calls)


def encode(message):
    return message.SerializeToString() if message else b""


def unary(function, request_type=None, moody=False):
    """The method has the function's name. A moody one hangs or talks nonsense when told to."""

    def answer(data, _context):
        request = request_type and request_type.FromString(data)
        record(function.__name__, request)
        while moody and mood() == "hang":
            time.sleep(0.05)
        return b"\xff\xff\xff" if moody and mood() == "nonsense" else encode(function(request))

    return {function.__name__: grpc.unary_unary_rpc_method_handler(answer)}


def serve(socket, service, methods):
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(16))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    socket.unlink(missing_ok=True)
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    return server


def call(socket, method, request=None):
    return grpc.insecure_channel(f"unix:{socket}").unary_unary(method)(encode(request), timeout=60)


def serve_and_register(kind, name, version, service, methods):
    wire = grpc.protos("registration.proto")
    endpoint = KUBELET / "plugins" / f"{name}.sock"

    def GetInfo(_):
        return wire.PluginInfo(type=kind, name=name, endpoint=str(endpoint), supported_versions=[version])

    def NotifyRegistrationStatus(_):
        pass

    registration = unary(GetInfo) | unary(NotifyRegistrationStatus, wire.RegistrationStatus)
    servers = [
        serve(endpoint, service, methods),
        serve(KUBELET / "plugins_registry" / f"{name}.sock", "pluginregistration.Registration", registration),
    ]
    servers[0].wait_for_termination()
