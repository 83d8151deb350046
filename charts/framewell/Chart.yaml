apiVersion: v2
name: framewell
description: A frame object store for media, on S3 or Ceph RADOS
type: application
version: 0.2.0
appVersion: "0.2.0"
# The pre-stop `sleep` action is on by default from 1.30.
kubeVersion: ">=1.30.0-0"
