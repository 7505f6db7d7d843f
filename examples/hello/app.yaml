# Two services in the mesh, and a stranger. Only frontend may call backend.
apiVersion: v1
kind: Namespace
metadata:
  name: hello
  labels:
    istio.io/dataplane-mode: ambient
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {name: default, namespace: hello}
spec:
  mtls: {mode: STRICT}
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: backend, namespace: hello}
spec:
  selector:
    matchLabels: {app: backend}
  action: ALLOW
  rules:
    - from:
        - source:
            principals: [cluster.local/ns/hello/sa/frontend]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: backend, namespace: hello}
---
apiVersion: v1
kind: Service
metadata: {name: backend, namespace: hello}
spec:
  selector: {app: backend}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: backend, namespace: hello}
spec:
  selector:
    matchLabels: {app: backend}
  template:
    metadata:
      labels: {app: backend}
    spec:
      serviceAccountName: backend
      containers:
        - name: hello
          image: localhost/hello:1
          readinessProbe:
            httpGet: {port: 8080}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: frontend, namespace: hello}
---
apiVersion: v1
kind: Service
metadata: {name: frontend, namespace: hello}
spec:
  selector: {app: frontend}
  ports:
    - {name: http, port: 80, targetPort: 8080}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: frontend, namespace: hello}
spec:
  selector:
    matchLabels: {app: frontend}
  template:
    metadata:
      labels: {app: frontend}
    spec:
      serviceAccountName: frontend
      containers:
        - name: hello
          image: localhost/hello:1
          readinessProbe:
            httpGet: {port: 8080}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: stranger, namespace: hello}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: stranger, namespace: hello}
spec:
  selector:
    matchLabels: {app: stranger}
  template:
    metadata:
      labels: {app: stranger}
    spec:
      serviceAccountName: stranger
      containers:
        - name: hello
          image: localhost/hello:1
          readinessProbe:
            httpGet: {port: 8080}
