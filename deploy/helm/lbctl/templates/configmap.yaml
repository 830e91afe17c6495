{{- if and .Values.deployment .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lbctl.metadata" . | nindent 2 }}
data:
  lbctl.toml: {{ toJson .Values.config }}
{{- end }}
