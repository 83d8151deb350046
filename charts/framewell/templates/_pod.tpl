{{/* What the pods of the service, the scrub, the recorder and Redis have in common. */}}
{{- define "framewell.pod" -}}
# A Service named "framewell" would otherwise set FRAMEWELL_PORT to "tcp://...".
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "framewell.usesCeph" -}}
{{- if or (hasPrefix "rados://" .Values.store.url) (hasPrefix "rados://" .Values.mirror.url) }}true{{ end }}
{{- end }}

{{- define "framewell.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "framewell.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "framewell.confined" . }}
{{- end }}

{{- define "framewell.container" -}}
{{ include "framewell.image" . }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if include "framewell.usesCeph" . }}
  - {name: ceph, mountPath: /etc/ceph, readOnly: true}
  {{- end }}
  {{- if .Values.mirror.awsConfigSecret }}
  - {name: aws, mountPath: /etc/aws, readOnly: true}
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "framewell.volumes" -}}
volumes:
  - name: tmp
    emptyDir: {sizeLimit: {{ .Values.tmpSize | quote }}}
  {{- if include "framewell.usesCeph" . }}
  - name: ceph
    secret:
      secretName: {{ required "A rados:// store needs store.ceph.existingSecret: a Secret with ceph.conf and keyring." .Values.store.ceph.existingSecret | quote }}
      defaultMode: 0440
  {{- end }}
  {{- with .Values.mirror.awsConfigSecret }}
  - name: aws
    secret: {secretName: {{ quote . }}, defaultMode: 0440}
  {{- end }}
  {{- range .Values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/*
An `env` entry for each value of a dict that is not empty. Kubernetes would expand "$(NAME)" in a value, and
Helm would print a large number as 1e+06.
*/}}
{{- define "framewell.variables" -}}
{{- range $name, $value := . }}
{{- $text := ternary (toString $value) (toJson $value) (kindIs "string" $value) }}
{{- if $text }}
- name: {{ $name }}
  value: {{ replace "$" "$$" $text | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "framewell.secretVariable" }}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 | quote }}}
{{- end }}

{{- define "framewell.storeEnv" -}}
{{- $store := .Values.store }}
{{- $variables := dict "FRAMEWELL_STORE" (required "Set store.url to s3://bucket/prefix or rados://pool/namespace." $store.url) "FRAMEWELL_LOG_FORMAT" .Values.logFormat }}
{{- range $name, $value := .Values.settings }}
{{- $_ := set $variables (printf "FRAMEWELL_%s" (upper $name)) $value }}
{{- end }}
{{- include "framewell.variables" $variables }}
{{- if .Values.mirror.awsConfigSecret }}
{{- include "framewell.variables" (dict "AWS_CONFIG_FILE" "/etc/aws/config") }}
{{- end }}
{{- if or (hasPrefix "s3://" $store.url) (hasPrefix "s3://" .Values.mirror.url) }}
{{- include "framewell.variables" (dict "AWS_REGION" $store.s3.region "AWS_DEFAULT_REGION" $store.s3.region "AWS_ENDPOINT_URL" $store.s3.endpoint "FRAMEWELL_S3_PUBLIC_ENDPOINT" $store.s3.publicEndpoint) }}
{{- with $store.s3.existingSecret }}
{{- include "framewell.secretVariable" (list "AWS_ACCESS_KEY_ID" . "AWS_ACCESS_KEY_ID") }}
{{- include "framewell.secretVariable" (list "AWS_SECRET_ACCESS_KEY" . "AWS_SECRET_ACCESS_KEY") }}
{{- end }}
{{- end }}
{{- if include "framewell.usesCeph" . }}
{{- include "framewell.variables" (dict "CEPH_CONF" "/etc/ceph/ceph.conf" "CEPH_ARGS" (printf "--id %s --keyring /etc/ceph/keyring" $store.ceph.user)) }}
{{- end }}
{{- range .Values.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "framewell.serviceEnv" -}}
{{- $url := .Values.publicUrl }}
{{- if and (not $url) .Values.ingress.enabled }}
{{- $url = printf "%s://%s" (ternary "http" "https" (empty .Values.ingress.tlsSecret)) .Values.ingress.host }}
{{- end }}
{{- include "framewell.variables" (dict "FRAMEWELL_WORKERS" .Values.workers "FRAMEWELL_DRAIN_TIMEOUT" .Values.drainSeconds "FRAMEWELL_PUBLIC_URL" $url "FRAMEWELL_CORS_ORIGINS" (join "," .Values.corsOrigins)) }}
{{- include "framewell.variables" (dict "FRAMEWELL_DECODERS" .Values.decoders.perWorker "FRAMEWELL_DECODER_MEMORY" .Values.decoders.memory) }}
{{- with .Values.mirror.url }}
{{- include "framewell.variables" (dict "FRAMEWELL_MIRROR" . "FRAMEWELL_MIRROR_MAX_LAG" $.Values.mirror.maxLagSeconds) }}
{{- end }}
{{- if .Values.store.promote }}
{{- include "framewell.variables" (dict "FRAMEWELL_PROMOTE" true) }}
{{- end }}
{{- $auth := .Values.auth }}
{{- if $auth.enabled }}
{{- include "framewell.secretVariable" (list "FRAMEWELL_ADMIN_TOKEN" (include "framewell.authSecret" .) $auth.adminTokenKey) }}
{{- with $auth.tokensKey }}
{{- include "framewell.secretVariable" (list "FRAMEWELL_TOKENS" (required "auth.tokensKey names a key of auth.existingSecret: set that too." $auth.existingSecret) .) }}
{{- end }}
{{- with $auth.oidc.issuer }}
{{- include "framewell.variables" (dict "FRAMEWELL_OIDC_ISSUER" . "FRAMEWELL_OIDC_AUDIENCE" (required "auth.oidc.issuer needs auth.oidc.audience." $auth.oidc.audience)) }}
{{- end }}
{{- end }}
{{- $external := .Values.redis.external }}
{{- if $external.existingSecret }}
{{- include "framewell.secretVariable" (list "FRAMEWELL_REDIS" $external.existingSecret $external.urlKey) }}
{{- else if $external.url }}
{{- include "framewell.variables" (dict "FRAMEWELL_REDIS" $external.url) }}
{{- else }}
{{- include "framewell.secretVariable" (list "REDIS_PASSWORD" (include "framewell.redisSecret" .) "password") }}
- name: FRAMEWELL_REDIS
  value: redis://:$(REDIS_PASSWORD)@{{ include "framewell.name" . }}-redis:6379
{{- end }}
{{- end }}
