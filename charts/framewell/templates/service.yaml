apiVersion: v1
kind: Service
metadata:
  name: {{ include "framewell.name" . }}
  labels: {{- include "framewell.labels" (list . "service") | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  ipFamilyPolicy: PreferDualStack
  selector: {{- include "framewell.selector" (list . "service") | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
