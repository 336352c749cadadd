"""A CSI driver whose volumes are folders, or the device that the attribute `device` names."""

import os
import pathlib
import subprocess

import grpc
from common import FOLDER, serve_and_register, unary

wire = grpc.protos("csi.proto")
STAGE, EXPAND = 1, 3


def is_mounted(path):
    return f" {os.path.realpath(path)} " in pathlib.Path("/proc/self/mountinfo").read_text()


def bind(source, target, *options):
    if not is_mounted(target):
        subprocess.run(["mount", "--bind", *options, source, target], check=True)


def content(request):
    folder = FOLDER / request.volume_id
    folder.mkdir(exist_ok=True)
    (folder / "greeting").write_text(request.volume_context["greeting"])
    return folder


def NodeGetInfo(_):
    topology = wire.Topology(segments={"folders.example.com/rack": "7"})
    return wire.NodeInfo(node_id="node-7", max_volumes_per_node=9, accessible_topology=topology)


def NodeGetCapabilities(_):
    return wire.NodeCapabilities(capabilities=[{"rpc": {"type": kind}} for kind in (STAGE, EXPAND)])


def NodeStageVolume(request):
    if request.volume_capability.HasField("mount"):
        bind(content(request), request.staging_target_path)


def NodePublishVolume(request):
    target = pathlib.Path(request.target_path)
    if request.volume_capability.HasField("block"):
        target.touch()
        bind(request.volume_context["device"], target)
    else:
        target.mkdir(exist_ok=True)
        bind(request.staging_target_path or content(request), target, *["-r"] * request.readonly)


def NodeUnpublishVolume(request):
    if is_mounted(request.path):
        subprocess.run(["umount", request.path], check=True)


def NodeUnstageVolume(request):
    NodeUnpublishVolume(request)


def NodeExpandVolume(_):
    pass


methods = (
    unary(NodeGetInfo)
    | unary(NodeGetCapabilities)
    | unary(NodeStageVolume, wire.StageRequest)
    | unary(NodePublishVolume, wire.PublishRequest, moody=True)
    | unary(NodeUnpublishVolume, wire.UndoRequest)
    | unary(NodeUnstageVolume, wire.UndoRequest)
    | unary(NodeExpandVolume, wire.ExpandRequest)
)
serve_and_register("CSIPlugin", "folders.example.com", "1.0.0", "csi.v1.Node", methods)
