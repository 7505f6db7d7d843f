apiVersion: v1
kind: Secret
metadata: {name: kept}
stringData: {word: unchanged}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, clusterIP: 10.96.0.50, selector: {app: web}, ports: [{port: 80, nodePort: 30050}]}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: kept}
spec: {mtls: {mode: STRICT}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
      - name: c
        image: localhost/tools:1
        command: [sh, -c, 'echo run >> /data/runs; cp /secret/word /data; exec httpd -f -h /data']
        readinessProbe: {tcpSocket: {port: 80}}
        volumeMounts: [{name: data, mountPath: /data}, {name: secret, mountPath: /secret}]
      volumes: [{name: data, emptyDir: {}}, {name: secret, secret: {secretName: kept}}]
