# Five independent lock masters, each on a node of its own. docs/operations.md has the steps.
apiVersion: v1
kind: Service
metadata:
  name: redlock-master
spec:
  clusterIP: None
  # A master's wait starts when a proxy reaches it, which must be before it is ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: redlock-master
  ports:
    - name: redis
      port: 6379
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redlock-master
spec:
  serviceName: redlock-master
  replicas: 5
  # New masters start together. An update still replaces one at a time, and waits until it is ready.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels:
      app.kubernetes.io/name: redlock-master
  template:
    metadata:
      labels:
        app.kubernetes.io/name: redlock-master
    spec:
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: redlock-master
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: redlock-master
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:8-alpine
          # The password goes in by standard input, which keeps it out of the list of processes.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              save ""
              maxmemory 192mb
              maxmemory-policy noeviction
              requirepass "$MASTER_PASSWORD"
              END
          env:
            - name: MASTER_PASSWORD
              valueFrom:
                secretKeyRef: {name: redlock-proxy, key: master-password}
          ports:
            - name: redis
              containerPort: 6379
          # A restarted master may not vote for max_ttl (60 s), counted from when a proxy finds it,
          # which cached DNS can put off by 30 s. Roll-outs and evictions wait for readiness, so
          # this delay is their pace. Raise it with max_ttl.
          readinessProbe:
            tcpSocket: {port: redis}
            initialDelaySeconds: 105
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: redlock-master
spec:
  # A quorum survives two: one for maintenance, and one for a failure meanwhile.
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: redlock-master
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redlock-master
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: redlock-master
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: redlock-proxy
      ports:
        - port: 6379
