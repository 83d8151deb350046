image:
  # No image is published: build the Dockerfile and push it to a registry of yours.
  repository: framewell
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

store:
  # Required: s3://bucket/prefix or rados://pool/namespace.
  url: ""
  s3:
    region: ""
    # For an S3 server other than AWS.
    endpoint: ""
    # The address in signed URLs, if clients cannot reach `endpoint`.
    publicEndpoint: ""
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it empty with IRSA.
    existingSecret: ""
  ceph:
    # A Secret with ceph.conf and keyring. It is mounted at /etc/ceph.
    existingSecret: ""
    user: admin
  # Make a copy writable, for good. Set it, with the copy as `url`, to go on from a mirror.
  promote: false

mirror:
  # A second store, kept seconds behind: s3://bucket/prefix, rados://pool/namespace, or a path from extraVolumeMounts.
  # It is reached with the store's own credentials, unless it ends in ?profile=NAME.
  url: ""
  # A Secret with the key `config`: an AWS config file with that profile, its keys and any endpoint_url.
  awsConfigSecret: ""
  # gc keeps what the mirror lacks for up to this long.
  maxLagSeconds: 604800
  # A PrometheusRule. It is made only with serviceMonitor.enabled.
  alert:
    enabled: true
    lagSeconds: 60
    for: 5m
    # For Prometheus's ruleSelector.
    labels: {}

auth:
  # false lets anyone who reaches the service read and delete everything.
  enabled: true
  # A Secret that holds the admin token. With none, the chart makes one and keeps it across upgrades.
  existingSecret: ""
  adminTokenKey: admin-token
  # The key in existingSecret that holds FRAMEWELL_TOKENS, if any.
  tokensKey: ""
  oidc:
    issuer: ""
    audience: ""

redis:
  # Naming an external Redis, in either way, turns the bundled one off.
  external:
    # A URL with no password.
    url: ""
    # A Secret that holds the whole URL.
    existingSecret: ""
    urlKey: redis-url
  bundled:
    image: valkey/valkey:8.1
    # A Secret with the key `password` (URL-safe). With none, the chart makes one.
    existingSecret: ""
    # 256 KB for each flow that is being written, and 32 MB besides: this serves about 850.
    # Keep it below the memory limit. What is evicted is read again from the store.
    maxMemory: 256mb
    resources:
      requests: {cpu: 100m, memory: 384Mi}
      limits: {memory: 384Mi}

# Ignored while autoscaling is on.
replicaCount: 2
# Processes in each pod.
workers: 2
# Child processes that decode pictures. They start on first use.
decoders:
  perWorker: 1
  # For each. Kubernetes may kill the whole pod at its memory limit, so leave room there for them all.
  memory: 1GiB
resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 4Gi}
# The pod's only writable disk. gc sorts the store's listing there, at about 250 bytes for each key.
tmpSize: 10Gi
# Seconds that a stopping pod gives to requests in flight.
drainSeconds: 25

# The address that clients use. Empty means the Ingress's, if there is one.
publicUrl: ""
corsOrigins: []
logFormat: json
# Any other setting, by its name: `pack_size: 16MiB` becomes FRAMEWELL_PACK_SIZE.
settings: {}
# Container `env` entries, such as OTEL_EXPORTER_OTLP_ENDPOINT.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

serviceAccount:
  create: true
  name: ""
  # The IAM role to assume through IRSA.
  roleArn: ""
  annotations: {}

service:
  type: ClusterIP
  port: 8080
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # A TLS Secret for `host`.
  tlsSecret: ""
  # Frames are large and live streams are long, so a proxy must neither cap nor buffer them.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCpuPercent: 70

disruptionBudget:
  enabled: true
  maxUnavailable: 1

scrub:
  # A scrub reads every stored byte.
  enabled: true
  schedule: "0 3 * * 0"
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}

recorder:
  # Runs `framewell record` on a list of feeds.
  enabled: false
  # A Secret with the key feeds.toml, since the feeds' URLs hold passwords.
  feedsSecret: ""
  # A Secret that holds a token with the read, write and delete scopes. With none, it gets the admin token.
  tokenSecret: ""
  tokenKey: token
  # Where segments wait while the service is away. Each feed takes up to its spool_size, by default 2 GB.
  spool:
    size: 20Gi
    storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # A Secret that holds a token with the read scope. With none, Prometheus gets the admin token.
  tokenSecret: ""
  tokenKey: token

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
