"""A CRI image service that keeps an image for each runtime handler. Each is containerd's busybox underneath."""

import pathlib

import grpc
from common import FOLDER, call, serve, unary

wire = grpc.protos("cri.proto")
CONTAINERD = "/run/containerd/containerd.sock"
images = {}


def PullImage(request):
    name = wire.ImageRequest(image={"image": "busybox:test"})
    real = wire.ImageStatusResponse.FromString(call(CONTAINERD, "/runtime.v1.ImageService/ImageStatus", name)).image
    images[request.image.runtime_handler] = wire.Image(
        id=real.id, size=1, repo_tags=[request.image.image], repo_digests=[f"app@{real.id}"], spec=request.image
    )


def ImageStatus(request):
    return wire.ImageStatusResponse(image=images.get(request.image.runtime_handler))


def ListImages(_):
    return wire.Images(images=images.values())


def RemoveImage(request):
    del images[request.image.runtime_handler]


def ImageFsInfo(_):
    return wire.ImageFsInfo(image_filesystems=[{"fs_id": {"mountpoint": str(FOLDER)}}])


methods = (
    unary(PullImage, wire.PullImageRequest)
    | unary(ImageStatus, wire.ImageRequest)
    | unary(RemoveImage, wire.ImageRequest)
    | unary(ListImages)
    | unary(ImageFsInfo)
)
serve(pathlib.Path("/run/images.sock"), "runtime.v1.ImageService", methods).wait_for_termination()
