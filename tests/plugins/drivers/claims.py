"""A DRA driver that gives each claim the node's /dev/zero as /dev/camera, through CDI."""

import json
import pathlib

import grpc
from common import serve_and_register, unary

wire = grpc.protos("dra.proto")
SPECS = pathlib.Path("/var/run/cdi")


def NodePrepareResources(request):
    SPECS.mkdir(exist_ok=True)
    answer = wire.PrepareResponse()
    for claim in request.claims:
        edits = {"env": [f"CLAIM={claim.name}"], "deviceNodes": [{"path": "/dev/camera", "hostPath": "/dev/zero"}]}
        devices = [{"name": claim.uid, "containerEdits": edits}]
        spec = {"cdiVersion": "0.5.0", "kind": "example.com/camera", "devices": devices}
        (SPECS / f"{claim.uid}.json").write_text(json.dumps(spec))
        ids = [f"example.com/camera={claim.uid}"]
        answer.claims[claim.uid].devices.add(pool_name="local", device_name="rear", cdi_device_ids=ids)
    return answer


def NodeUnprepareResources(request):
    for claim in request.claims:
        (SPECS / f"{claim.uid}.json").unlink(missing_ok=True)
    return wire.UnprepareResponse(claims={claim.uid: {} for claim in request.claims})


methods = unary(NodePrepareResources, wire.Claims, moody=True) | unary(NodeUnprepareResources, wire.Claims)
service = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
serve_and_register("DRAPlugin", "cameras.example.com", "v1.DRAPlugin", service, methods)
