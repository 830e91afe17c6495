{{- if include "lbctl.hasWebhook" . }}
{{- $name := printf "%s-webhook" .Release.Name }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $caBundle := "" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "lbctl.webhookMetadata" . | nindent 2 }}
spec:
  selector:
    {{- include "lbctl.selector" . | nindent 4 }}
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
---
{{- if .Values.webhook.certManager.enabled }}
{{- if not .Values.webhook.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "lbctl.webhookMetadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "lbctl.webhookMetadata" . | nindent 2 }}
spec:
  secretName: {{ $name }}
  dnsNames: [{{ $host }}]
  issuerRef: {{ .Values.webhook.certManager.issuerRef | default (dict "kind" "Issuer" "name" $name) | toJson }}
{{- else }}
{{- /* An upgrade keeps the certificate, so that the API server and the pods never disagree about it. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- if not (hasKey $data "ca.crt") }}
{{- $ca := genCA "lbctl" 3650 }}
{{- $certificate := genSignedCert $host nil (list $host) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end }}
{{- $caBundle = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "lbctl.webhookMetadata" . | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Release.Namespace }}-{{ .Release.Name }}
  labels:
    {{- include "lbctl.labels" . | nindent 4 }}
  {{- if .Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- /* A selector cannot say "or", so each label has a webhook of its own. */}}
  {{- range $webhook, $label := dict "inject" "lbctl.io/inject" "lbc-label" "elbv2.k8s.aws/pod-readiness-gate-inject" }}
  - name: {{ $webhook }}.pods.lbctl.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # Pods are created unchanged while no replica answers.
    failurePolicy: Ignore
    timeoutSeconds: 5
    # A container that another webhook adds gets the preStop sleep too.
    reinvocationPolicy: IfNeeded
    clientConfig:
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
      service:
        name: {{ $name }}
        namespace: {{ $.Release.Namespace }}
        path: /mutate-pod
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - { key: {{ $label }}, operator: In, values: [enabled] }
        {{- if eq $webhook "lbc-label" }}
        - { key: lbctl.io/inject, operator: NotIn, values: [enabled] }
        {{- end }}
        {{- with $.Values.namespaces }}
        - { key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }} }
        {{- end }}
  {{- end }}
{{- end }}
