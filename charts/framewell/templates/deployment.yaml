{{- $component := list . "service" }}
{{- $routingDelay := 5 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "framewell.name" . }}
  labels: {{- include "framewell.labels" $component | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{- include "framewell.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "framewell.labels" $component | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "framewell.pod" . | nindent 6 }}
      serviceAccountName: {{ include "framewell.serviceAccount" . }}
      terminationGracePeriodSeconds: {{ add $routingDelay .Values.drainSeconds 5 }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "framewell.selector" $component | nindent 14 }}
      containers:
        - name: framewell
          {{- include "framewell.container" . | nindent 10 }}
          args: [serve, --host, "::", --port, "8080"{{ if not .Values.auth.enabled }}, --allow-anonymous{{ end }}]
          env:
            {{- include "framewell.serviceEnv" . | trim | nindent 12 }}
            {{- include "framewell.storeEnv" . | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Proxies go on sending requests for a moment after a pod is told to stop.
            preStop:
              sleep: {seconds: {{ $routingDelay }}}
          resources: {{ toJson .Values.resources }}
      {{- include "framewell.volumes" . | nindent 6 }}
