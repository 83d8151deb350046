{{- if .Values.recorder.enabled }}
{{- $component := list . "recorder" }}
{{- $name := printf "%s-recorder" (include "framewell.name" .) }}
{{- $recorder := .Values.recorder }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "framewell.labels" $component | nindent 4 }}
spec:
  # A second recorder of the same labels would be refused.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "framewell.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "framewell.labels" $component | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "framewell.pod" . | nindent 6 }}
      containers:
        - name: recorder
          {{- include "framewell.image" . | nindent 10 }}
          args: [record, /etc/framewell/feeds.toml, --spool, /spool]
          env:
            {{- include "framewell.variables" (dict "FRAMEWELL_URL" (printf "http://%s:%v" (include "framewell.name" .) .Values.service.port)) | trim | nindent 12 }}
            {{- if $recorder.tokenSecret }}
            {{- include "framewell.secretVariable" (list "FRAMEWELL_TOKEN" $recorder.tokenSecret $recorder.tokenKey) | trim | nindent 12 }}
            {{- else if .Values.auth.enabled }}
            {{- include "framewell.secretVariable" (list "FRAMEWELL_TOKEN" (include "framewell.authSecret" .) .Values.auth.adminTokenKey) | trim | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: feeds, mountPath: /etc/framewell, readOnly: true}
            - {name: spool, mountPath: /spool}
          resources: {{ toJson $recorder.resources }}
      volumes:
        - name: feeds
          secret:
            secretName: {{ required "The recorder needs recorder.feedsSecret: a Secret with feeds.toml." $recorder.feedsSecret | quote }}
            defaultMode: 0440
        - name: spool
          persistentVolumeClaim: {claimName: {{ $name }}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "framewell.labels" $component | nindent 4 }}
  annotations:
    # It may hold the only copy of some footage.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $recorder.spool.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $recorder.spool.size }}}
{{- end }}
