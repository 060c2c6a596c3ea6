apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: facereduce-text
spec:
  # A shell reads the command, so quote any argument that has spaces.
  entrypoint: facereduce dedup s3://my-bucket/orders -o s3://my-bucket/goods --key 2
  backoffLimit: 3 # each retry gets a new cluster, on which the same command resumes
  preRunningDeadlineSeconds: 1800 # or a wrong image would be waited for forever
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # the head runs the driver and no tasks
      template:
        spec:
          serviceAccountName: facereduce-text
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: head
              image: facereduce
              envFrom:
                - configMapRef: {name: facereduce-text-storage}
                - secretRef: {name: facereduce-credentials, optional: true}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: facereduce-text
            securityContext: {runAsNonRoot: true, runAsUser: 1000}
            containers:
              - name: worker
                image: facereduce
                envFrom:
                  - configMapRef: {name: facereduce-text-storage}
                  - secretRef: {name: facereduce-credentials, optional: true}
                resources:
                  limits: {cpu: "8", memory: 16Gi}
