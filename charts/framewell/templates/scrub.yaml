{{- if .Values.scrub.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "framewell.name" . }}-scrub
  labels: {{- include "framewell.labels" (list . "scrub") | nindent 4 }}
spec:
  schedule: {{ quote .Values.scrub.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A scrub that fails has most likely found damage, and a second one would only find it again.
      backoffLimit: 0
      template:
        metadata:
          labels: {{- include "framewell.labels" (list . "scrub") | nindent 12 }}
        spec:
          {{- include "framewell.pod" . | nindent 10 }}
          serviceAccountName: {{ include "framewell.serviceAccount" . }}
          restartPolicy: Never
          containers:
            - name: scrub
              {{- include "framewell.container" . | nindent 14 }}
              args: [scrub, --store, $(FRAMEWELL_STORE)]
              env: {{- include "framewell.storeEnv" . | trim | nindent 16 }}
              resources: {{ toJson .Values.scrub.resources }}
          {{- include "framewell.volumes" . | nindent 10 }}
{{- end }}
