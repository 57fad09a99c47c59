# Confines the right to patch pods to three patches: releasing a pod from its ReplicaSet, giving it
# back, and taking the mark off once it has been adopted.
# Fill in the app's user name under matchConditions. Apply this before the ClusterRole is bound,
# and remove it only after the binding has gone. Needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodemend-surge
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods]
  matchConditions:
    - name: only-nodemend
      expression: request.userInfo.username == 'NODEMEND_USER'
  variables:
    - {name: mark, expression: "'nodemend/released'"}
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    # Argo CD prunes an ownerless pod that has its app's label, unless the pod has these options.
    - name: argo
      expression: >-
        {'argocd.argoproj.io/sync-options': 'Prune=false',
        'argocd.argoproj.io/compare-options': 'IgnoreExtraneous'}
    - name: controllers
      expression: >-
        oldObject.metadata.?ownerReferences.orValue([])
        .filter(owner, owner.?controller.orValue(false))
        .map(owner, owner.apiVersion + '/' + owner.kind)
    - name: record
      expression: >-
        variables.annotations[?variables.mark]
        .orValue(variables.oldAnnotations[?variables.mark].orValue(''))
    # CEL cannot parse JSON. These patterns take a flat object, in any order and spacing.
    - name: recordedHash
      expression: >-
        variables.record.find(r'[{,]\s*"hash"\s*:\s*"[^"]*"').split('"')[?3]
    # The name of the hash label. It is empty, which no label's name is, for any other workload.
    - name: hash
      expression: >-
        variables.record.matches(r'[{,]\s*"workload"\s*:\s*"Deployment ')
        ? 'pod-template-hash'
        : variables.record.matches(r'[{,]\s*"workload"\s*:\s*"Rollout ')
        ? 'rollouts-pod-template-hash' : ''
    - name: member
      expression: >-
        r'\s*"\w+"\s*:\s*("([^"\\]|\\.)*"|[0-9.]+)\s*'
    - name: wellFormed
      expression: >-
        size(variables.record) <= 2048
        && variables.record.matches(r'^\{(' + variables.member + ',){4}' + variables.member + '}$')
        && ['hash', 'workload', 'incident', 'cluster', 'at'].all(key,
        variables.record.matches(r'[{,]\s*"' + key + r'"\s*:'))
    - name: wasMarked
      expression: variables.mark in variables.oldLabels && variables.mark in variables.oldAnnotations
    - name: hadRecordedHash
      expression: >-
        variables.hash in variables.oldLabels
        && variables.recordedHash == variables.oldLabels[?variables.hash]
    - name: releases
      expression: >-
        variables.controllers == ['apps/v1/ReplicaSet']
        && !(variables.mark in variables.oldLabels) && !(variables.mark in variables.oldAnnotations)
        && variables.hadRecordedHash && !(variables.hash in variables.labels)
        && variables.labels[?variables.mark].orValue('') == 'true'
        && variables.mark in variables.annotations && variables.wellFormed
        && variables.argo.all(key, key in variables.annotations && variables.annotations[key] ==
        (key in variables.oldAnnotations ? variables.oldAnnotations[key] + ',' : '')
        + variables.argo[key])
    # The ReplicaSet may or may not have let the pod go by now.
    - name: givesBack
      expression: >-
        variables.controllers.all(controller, controller == 'apps/v1/ReplicaSet')
        && variables.wasMarked && variables.annotations == variables.oldAnnotations
        && variables.labels[?variables.mark] == variables.oldLabels[?variables.mark]
        && !(variables.hash in variables.oldLabels) && variables.hash in variables.labels
        && variables.recordedHash == variables.labels[?variables.hash]
    - name: unmarks
      expression: >-
        variables.controllers == ['apps/v1/ReplicaSet']
        && variables.wasMarked && variables.hadRecordedHash
        && variables.labels[?variables.hash] == variables.oldLabels[?variables.hash]
        && !(variables.mark in variables.labels) && !(variables.mark in variables.annotations)
        && variables.argo.all(key,
        variables.oldAnnotations[?key].orValue('') == variables.argo[key]
        ? !(key in variables.annotations)
        : variables.oldAnnotations[?key].orValue('').endsWith(',' + variables.argo[key])
        ? key in variables.annotations
        && variables.annotations[key] + ',' + variables.argo[key] == variables.oldAnnotations[key]
        : variables.annotations[?key] == variables.oldAnnotations[?key])
    # A patch is sent again when its answer was lost.
    - name: repeats
      expression: >-
        variables.labels == variables.oldLabels && variables.annotations == variables.oldAnnotations
  validations:
    - message: nodemend may not change a pod's spec
      reason: Forbidden
      expression: object.spec == oldObject.spec
    - message: nodemend may not change a pod's owners, finalizers or generateName
      reason: Forbidden
      expression: >-
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && object.metadata.?generateName == oldObject.metadata.?generateName
    - message: nodemend may change no label but the template hash and nodemend/released
      reason: Forbidden
      expression: >-
        [variables.labels, variables.oldLabels].all(side, side.all(key,
        key in [variables.hash, variables.mark]
        || variables.labels[?key] == variables.oldLabels[?key]))
    - message: nodemend may change no annotation but nodemend/released and Argo CD's options
      reason: Forbidden
      expression: >-
        [variables.annotations, variables.oldAnnotations].all(side, side.all(key,
        key == variables.mark || key in variables.argo
        || variables.annotations[?key] == variables.oldAnnotations[?key]))
    - message: nodemend may only release a ReplicaSet's pod, give it back, or take its mark off
      reason: Forbidden
      expression: >-
        variables.releases || variables.givesBack || variables.unmarks || variables.repeats
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodemend-surge
spec:
  policyName: nodemend-surge
  validationActions: [Deny]
