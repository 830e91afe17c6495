# What a person needs for `lbctl adopt --take-over`, `lbctl release --to lbc` and `lbctl release --abort`,
# besides the chart's permissions. Bind it for the time of the hand-overs:
#   kubectl create clusterrolebinding lbctl-handover --clusterrole lbctl-handover --user NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lbctl-handover
rules:
  # A take-over deletes the bindings, and its rollback creates them again.
  - apiGroups: [elbv2.k8s.aws]
    resources: [targetgroupbindings]
    verbs: [get, create, patch, delete]
  # LBC lists the targets of a multi-cluster binding in a ConfigMap.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  # These show whether new pods keep their readiness gate.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list]
  # These show whether the Service may have its new class. The create is only ever a dry run.
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
