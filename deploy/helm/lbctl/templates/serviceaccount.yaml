{{- $irsa := eq .Values.identity.source "irsa" }}
{{- if and .Values.identity.roleArn (not $irsa) }}
{{- fail "identity.roleArn is for identity.source=irsa. With Pod Identity, the association names the role" }}
{{- end }}
{{- if and .Values.serviceAccount.namespace (or .Values.serviceAccount.create .Values.deployment) }}
{{- fail "serviceAccount.namespace is for a sidecar: also set serviceAccount.create=false and deployment=false" }}
{{- end }}
{{- if .Values.serviceAccount.create }}
{{- $annotations := deepCopy .Values.serviceAccount.annotations }}
{{- if $irsa }}
{{- $_ := set $annotations "eks.amazonaws.com/role-arn" (required "identity.source=irsa needs identity.roleArn" .Values.identity.roleArn) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "lbctl.serviceAccount" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "lbctl.labels" . | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
