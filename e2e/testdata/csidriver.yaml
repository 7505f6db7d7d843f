# The test driver, as DRIVER with its disks in DISKS.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: DRIVER}
spec: {podInfoOnMount: true, volumeLifecycleModes: [Persistent, Ephemeral], tokenRequests: [{audience: disks}]}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: csi, namespace: kube-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: csi}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: csi, namespace: kube-system}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: csi-node, namespace: kube-system}
spec:
  selector: {matchLabels: {app: csi-node}}
  template:
    metadata: {labels: {app: csi-node}}
    spec:
      volumes: [{name: kubelet, hostPath: {path: /var/lib/kubelet}}, {name: disks, hostPath: {path: DISKS}}]
      containers:
      - name: driver
        image: localhost/csidriver:1
        command: [csidriver, node, DRIVER, /disks, $(NODE)]
        env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
        securityContext: {privileged: true}
        volumeMounts: [{name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}, {name: disks, mountPath: /disks}]
---
apiVersion: v1
kind: Pod
metadata: {name: csi-control, namespace: kube-system}
spec:
  nodeName: node1
  serviceAccountName: csi
  volumes: [{name: disks, hostPath: {path: DISKS}}]
  containers: [{name: c, image: "localhost/csidriver:1", command: [csidriver, control, DRIVER, /disks], volumeMounts: [{name: disks, mountPath: /disks}]}]
