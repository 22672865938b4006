# Five independent lock masters, each on a node of its own. docs/operations.md has the steps.
apiVersion: v1
kind: Service
metadata:
  name: redlock-master
spec:
  clusterIP: None
  # A master becomes ready only after a proxy has reached it.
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
  # New masters start together.
  podManagementPolicy: Parallel
  # A rolling update would go on to the next pod while others are down. ./roll-masters does not.
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app.kubernetes.io/name: redlock-master
  template:
    metadata:
      labels:
        app.kubernetes.io/name: redlock-master
    spec:
      automountServiceAccountToken: false
      # There is nothing to save, and the gate's `sleep` does not heed SIGTERM.
      terminationGracePeriodSeconds: 2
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
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        # It only runs the probe. While any master has no vote, no pod is ready and none is evicted.
        - name: gate
          image: registry.example.com/redlock-proxy:0.1.0
          command: [sleep, infinity]
          env:
            - name: CLIENT_PASSWORD
              valueFrom:
                secretKeyRef: {name: redlock-proxy, key: client-password}
            - name: MASTER_PASSWORD
              valueFrom:
                secretKeyRef: {name: redlock-proxy, key: master-password}
          readinessProbe:
            exec:
              command:
                - redlock-proxy
                - check
                - --settled
                - --conf-file=/etc/redlock-proxy/redlock-proxy.yml
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 1
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 64Mi}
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
            matchExpressions:
              - key: app.kubernetes.io/name
                operator: In
                values: [redlock-proxy, redlock-master]
      ports:
        - port: 6379
