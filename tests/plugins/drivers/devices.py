"""A device plug-in with two devices, which are the node's /dev/zero. It prefers the last. `a` can fall sick."""

import time

import grpc
from common import KUBELET, call, encode, mood, serve, unary

wire = grpc.protos("device_plugin.proto")
SOCKET = KUBELET / "device-plugins/sensors.sock"


def GetDevicePluginOptions(_):
    return wire.Options(pre_start_required=True, get_preferred_allocation_available=True)


def GetPreferredAllocation(request):
    return wire.IdsByContainer(containers=[{"ids": sorted(it.available)[-it.size :]} for it in request.containers])


def Allocate(request):
    def allocation(ids):
        nodes = [{"host_path": "/dev/zero", "container_path": f"/dev/sensor-{it}", "permissions": "rw"} for it in ids]
        return {"envs": {"SENSORS": ",".join(ids)}, "devices": nodes}

    return wire.AllocateResponse(containers=[allocation(it.ids) for it in request.containers])


def PreStartContainer(_):
    pass


def list_and_watch(_, context):
    told = None
    while context.is_active():
        health = "Unhealthy" if mood() == "sick" else "Healthy"
        if health != told:
            yield encode(wire.Devices(devices=[{"id": "a", "health": health}, {"id": "b", "health": "Healthy"}]))
        told = health
        time.sleep(0.05)


methods = (
    unary(GetDevicePluginOptions)
    | unary(GetPreferredAllocation, wire.PreferredRequest)
    | unary(Allocate, wire.IdsByContainer, moody=True)
    | unary(PreStartContainer, wire.Ids)
    | {"ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch)}
)
# A kubelet that starts removes the socket, and so asks for a new registration.
while True:
    server = serve(SOCKET, "v1beta1.DevicePlugin", methods)
    request = wire.RegisterRequest(version="v1beta1", endpoint=SOCKET.name, resource_name="example.com/sensor")
    try:
        call(SOCKET.with_name("kubelet.sock"), "/v1beta1.Registration/Register", request)
        while SOCKET.exists():
            time.sleep(0.05)
    except grpc.RpcError:
        time.sleep(0.2)
    server.stop(0).wait()
