# What AKS installs for Azure Disk. In a cluster with several zones its classes are zone-redundant.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disk.csi.azure.com}
spec: {attachRequired: true, podInfoOnMount: false, fsGroupPolicy: File}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: default
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: disk.csi.azure.com
parameters: {skuname: StandardSSD_ZRS}
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: managed-csi}
provisioner: disk.csi.azure.com
parameters: {skuname: StandardSSD_ZRS}
volumeBindingMode: WaitForFirstConsumer
---
# Azure Files needs no attaching. Nothing provisions a share: write its PersistentVolume yourself.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: file.csi.azure.com}
spec: {attachRequired: false}
