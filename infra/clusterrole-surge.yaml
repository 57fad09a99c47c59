# Bound only with NODEMEND_ALLOW_SURGE, and only after admission-surge.yaml is in place:
# by itself, the right to patch a pod would include changing its image.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-surge
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # To see what else selects a pod, before its labels are changed.
  - apiGroups: [""]
    resources: [services, replicationcontrollers]
    verbs: [list]
  - apiGroups: [apps]
    resources: [replicasets, daemonsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
