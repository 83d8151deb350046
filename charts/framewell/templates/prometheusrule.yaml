{{- $alert := .Values.mirror.alert }}
{{- if and .Values.mirror.url $alert.enabled .Values.serviceMonitor.enabled }}
{{- $ours := printf "{namespace=%q, service=%q}" .Release.Namespace (include "framewell.name" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "framewell.name" . }}
  labels: {{ merge (include "framewell.labels" (list . "service") | fromYaml) $alert.labels | toJson }}
spec:
  groups:
    - name: framewell-mirror
      rules:
        - alert: FramewellMirrorBehind
          # Only the leader has the metric. With no leader, nothing is being mirrored.
          expr: {{ printf "max(framewell_mirror_lag_seconds%s) > %d or absent(framewell_mirror_lag_seconds%s)" $ours (int $alert.lagSeconds) $ours | quote }}
          for: {{ $alert.for }}
          labels: {severity: critical}
          annotations:
            summary: New frames have no second copy.
            description: The mirror is more than {{ int $alert.lagSeconds }} s behind, or is not running. The service's log says why.
        - alert: FramewellMirrorLacksDamagedData
          expr: {{ printf "max(framewell_mirror_faults%s) > 0" $ours | quote }}
          for: {{ $alert.for }}
          labels: {severity: warning}
          annotations:
            summary: Damaged objects or flows have been left out of the mirror.
            description: The service's log names them. Run `framewell scrub`.
{{- end }}
