# Proxies for the masters in masters.yml. docs/operations.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: redlock-proxy
data:
  # Locks alone. Add `servers` to forward data commands as well.
  redlock-proxy.yml: |
    main:
      listen: 0.0.0.0:22121
      client_auth:
        password_env: CLIENT_PASSWORD
      locks:
        masters:
          - redlock-master-0.redlock-master:6379 master-0
          - redlock-master-1.redlock-master:6379 master-1
          - redlock-master-2.redlock-master:6379 master-2
          - redlock-master-3.redlock-master:6379 master-3
          - redlock-master-4.redlock-master:6379 master-4
        auth:
          password_env: MASTER_PASSWORD
        max_ttl: 60000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redlock-proxy
spec:
  replicas: 3
  # A running proxy is what tells new masters from wiped ones, so some must always be left.
  # But old and new pods must not overlap for a new prefix: see the runbook in docs/operations.md.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: redlock-proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/name: redlock-proxy
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9121"
    spec:
      automountServiceAccountToken: false
      # Longer than the pause before the stop and --drain-timeout together.
      terminationGracePeriodSeconds: 20
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: redlock-proxy
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: proxy
          # Build it from deploy/container/Dockerfile, push it, and name it here.
          image: registry.example.com/redlock-proxy:0.1.0
          args:
            - --conf-file=/etc/redlock-proxy/redlock-proxy.yml
            - --admin-addr=0.0.0.0:9121
            - --log-format=json
            - --drain-timeout=10s
          env:
            - name: CLIENT_PASSWORD
              valueFrom:
                secretKeyRef: {name: redlock-proxy, key: client-password}
            - name: MASTER_PASSWORD
              valueFrom:
                secretKeyRef: {name: redlock-proxy, key: master-password}
          ports:
            - name: redis
              containerPort: 22121
            - name: admin
              containerPort: 9121
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          lifecycle:
            # New clients keep coming until every node has heard that this pod is going.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/redlock-proxy, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: redlock-proxy}
---
apiVersion: v1
kind: Service
metadata:
  name: redlock-proxy
spec:
  selector:
    app.kubernetes.io/name: redlock-proxy
  ports:
    - name: redis
      port: 22121
      targetPort: redis
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: redlock-proxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: redlock-proxy
