# One trainer and one server in each pod. docs/clusters.md explains it, and says what to change.
apiVersion: v1
kind: Secret
metadata:
  name: gradwire-token
stringData:
  # Pods refuse an empty token. Put in the output of: openssl rand -hex 32
  token: ""
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gradwire-shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gradwire
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # All pods end together, so each start that is preempted or fails counts once for every pod.
  backoffLimit: 20
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes:
          operator: In
          values: [2] # wrong usage
  template:
    spec:
      restartPolicy: Never
      # The time for a checkpoint, between SIGTERM and SIGKILL.
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      containers:
        - name: trainer
          image: registry.example.com/trainer:1
          command: [gradwire, run]
          args:
            - --trainers=2 # as many as completions
            - --token-file=/etc/gradwire/token
            - --rendezvous=/shared
            - --checkpoint-dir=/shared/checkpoints
            - --checkpoint-every=1000
            - --resume
            - --metrics=:9400 # every address, for the probe, also if there is only one pod
            - --
            - python3
            - train.py
          env:
            - name: GW_RUN_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          ports:
            - name: metrics
              containerPort: 9400
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
          resources:
            limits:
              cpu: "16"
              memory: 64Gi
              rdma/hca_shared_devices_a: 1 # the name that the cluster's device plugin gives it
          securityContext:
            capabilities:
              drop: [ALL]
              add: [IPC_LOCK] # lifts the limit on locked memory, for the root user only
          volumeMounts:
            - name: token
              mountPath: /etc/gradwire
              readOnly: true
            - name: shared
              mountPath: /shared
      volumes:
        - name: token
          secret:
            secretName: gradwire-token
            defaultMode: 0400
        - name: shared
          persistentVolumeClaim:
            claimName: gradwire-shared
