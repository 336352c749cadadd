"""Prints what the pod resources API lists, as JSON."""

import grpc
from common import KUBELET, call
from google.protobuf import json_format

wire = grpc.protos("pod_resources.proto")
answer = call(KUBELET / "pod-resources/kubelet.sock", "/v1.PodResourcesLister/List")
print(json_format.MessageToJson(wire.ListResponse.FromString(answer), preserving_proto_field_name=True))
