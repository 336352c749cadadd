- object:
    apiVersion: certificates.k8s.io/v1
    kind: CertificateSigningRequest
    spec:
      signerName: example.com/mesh
      usages: [client auth]
      request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHUU1FUUNBUUF3RVRFUE1BMEdBMVVFQXd3R2MyRnRjR3hsTUNvd0JRWURLMlZ3QXlFQVEwdXJjUmw3b0pDRApRQ1hlUEJiNnJrOEtuQmd2aG9zNm9YU1BMQjU5b2I2Z0FEQUZCZ01yWlhBRFFRRFkwSUJxOGtsSXJJd1Q4bnBpCkJMdUQyR2xCU0w2a05kUGYwd2xMSVV1MVE5RmJHcExVUjkvUHliWTdxaHp2dFZyeXliWW5QRCtRbUg0c0dlQ3QKdjgwRwotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
  cases:
    - {set: {spec.request: aGVsbG8=}, causes: ["spec.request: Invalid"]}
    - {set: {spec.signerName: mesh/a}, causes: ["spec.signerName: Invalid"]}
    - via: approval
      update: &approved {status.conditions: [{type: Approved, status: "True"}]}
      cells: {Condition: Approved}
    - {via: status, update: *approved, causes: ["status.conditions: Forbidden"]}
    - via: approval
      stored: *approved
      update: {status.conditions.0.type: Denied}
      causes: ["status.conditions: Forbidden"]
    - {via: status, update: {status.certificate: aGVsbG8=}, causes: ["status.certificate: Invalid"]}
    - via: status
      stored: *approved
      update:
        status.certificate: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJQakNCOGFBREFnRUNBaFJTcDRaMmVRRVY2dmtVb2d2L1d0Q1JzeEcxZXpBRkJnTXJaWEF3RkRFU01CQUcKQTFVRUF3d0pjMkZ0Y0d4bExXTmhNQ0FYRFRJMk1USXlOVEV4TURZME5sb1lEekl4TWpZeE1qQXhNVEV3TmpRMgpXakFVTVJJd0VBWURWUVFEREFsellXMXdiR1V0WTJFd0tqQUZCZ01yWlhBRElRQS90MzMrSjN5Ykd2S2dhNGZiCmwrejNVSUlTd09RQTdIUEJoM28wMDVjZGc2TlRNRkV3SFFZRFZSME9CQllFRkFwa0NDK2lDZjVuSnpEaWdHbWcKU21XQjRKeVhNQjhHQTFVZEl3UVlNQmFBRkFwa0NDK2lDZjVuSnpEaWdHbWdTbVdCNEp5WE1BOEdBMVVkRXdFQgovd1FGTUFNQkFmOHdCUVlESzJWd0EwRUF5R2sxNG9sekFwMWN6TVNTaVlmSWsxelA0bE5VTXAza2d5bDB0WHlvCi9ZdytlTi94YURVbjlxMGlVQUdDcTl3ODFiY05DaHI0ekcxQlEzZWVtcVkvQUE9PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
      cells: {Condition: "Approved,Issued"}

- object:
    apiVersion: certificates.k8s.io/v1beta1
    kind: ClusterTrustBundle
    spec:
      trustBundle: "-----BEGIN CERTIFICATE-----\nMIIBPjCB8aADAgECAhRSp4Z2eQEV6vkUogv/WtCRsxG1ezAFBgMrZXAwFDESMBAG\nA1UEAwwJc2FtcGxlLWNhMCAXDTI2MTIyNTExMDY0NloYDzIxMjYxMjAxMTEwNjQ2\nWjAUMRIwEAYDVQQDDAlzYW1wbGUtY2EwKjAFBgMrZXADIQA/t33+J3ybGvKga4fb\nl+z3UIISwOQA7HPBh3o005cdg6NTMFEwHQYDVR0OBBYEFApkCC+iCf5nJzDigGmg\nSmWB4JyXMB8GA1UdIwQYMBaAFApkCC+iCf5nJzDigGmgSmWB4JyXMA8GA1UdEwEB\n/wQFMAMBAf8wBQYDK2VwA0EAyGk14olzAp1czMSSiYfIk1zP4lNUMp3kgyl0tXyo\n/Yw+eN/xaDUn9q0iUAGCq9w81bcNChr4zG1BQ3eemqY/AA==\n-----END CERTIFICATE-----\n"
  cases:
    - set: {spec.signerName: example.com/mesh, metadata.name: "example.com:mesh:one"}
    - {set: {spec.signerName: example.com/mesh}, causes: ["metadata.name: Invalid"]}
    - {set: {metadata.name: "example.com:mesh:one"}, causes: ["metadata.name: Invalid"]}
    - {set: {spec.trustBundle: no certificate}, causes: ["spec.trustBundle: Invalid"]}
    - set:
        spec.trustBundle: "-----BEGIN CERTIFICATE-----\nMIIBPjCB8aADAgECAhRSp4Z2eQEV6vkUogv/WtCRsxG1ezAFBgMrZXAwFDESMBAG\nA1UEAwwJc2FtcGxlLWNhMCAXDTI2MTIyNTExMDY0NloYDzIxMjYxMjAxMTEwNjQ2\nWjAUMRIwEAYDVQQDDAlzYW1wbGUtY2EwKjAFBgMrZXADIQA/t33+J3ybGvKga4fb\nl+z3UIISwOQA7HPBh3o005cdg6NTMFEwHQYDVR0OBBYEFApkCC+iCf5nJzDigGmg\nSmWB4JyXMB8GA1UdIwQYMBaAFApkCC+iCf5nJzDigGmgSmWB4JyXMA8GA1UdEwEB\n/wQFMAMBAf8wBQYDK2VwA0EAyGk14olzAp1czMSSiYfIk1zP4lNUMp3kgyl0tXyo\n/Yw+eN/xaDUn9q0iUAGCq9w81bcNChr4zG1BQ3eemqY/AA==\n-----END CERTIFICATE-----\n-----BEGIN CERTIFICATE-----\nMIIBPjCB8aADAgECAhRSp4Z2eQEV6vkUogv/WtCRsxG1ezAFBgMrZXAwFDESMBAG\nA1UEAwwJc2FtcGxlLWNhMCAXDTI2MTIyNTExMDY0NloYDzIxMjYxMjAxMTEwNjQ2\nWjAUMRIwEAYDVQQDDAlzYW1wbGUtY2EwKjAFBgMrZXADIQA/t33+J3ybGvKga4fb\nl+z3UIISwOQA7HPBh3o005cdg6NTMFEwHQYDVR0OBBYEFApkCC+iCf5nJzDigGmg\nSmWB4JyXMB8GA1UdIwQYMBaAFApkCC+iCf5nJzDigGmgSmWB4JyXMA8GA1UdEwEB\n/wQFMAMBAf8wBQYDK2VwA0EAyGk14olzAp1czMSSiYfIk1zP4lNUMp3kgyl0tXyo\n/Yw+eN/xaDUn9q0iUAGCq9w81bcNChr4zG1BQ3eemqY/AA==\n-----END CERTIFICATE-----\n"
      causes: ["spec.trustBundle: Invalid"]
    - {stored: {spec.trustBundle: no longer readable}, update: {metadata.labels: {a: b}}}
