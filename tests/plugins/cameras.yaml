apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: cameras}
spec:
  driver: cameras.example.com
  nodeName: NODE
  pool: {name: local, generation: 1, resourceSliceCount: 1}
  devices:
    - {name: front, attributes: {megapixels: {int: 2}}}
    - {name: rear, attributes: {megapixels: {int: 12}}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: camera}
spec:
  selectors:
    - cel: {expression: device.driver == "cameras.example.com"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: sharp}
spec:
  spec:
    devices:
      requests:
        - name: one
          exactly:
            deviceClassName: camera
            selectors:
              - cel: {expression: 'device.attributes["cameras.example.com"].megapixels > 5'}
