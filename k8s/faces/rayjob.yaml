apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: facereduce-faces
spec:
  # A shell reads the command, so quote any argument that has spaces.
  entrypoint: >-
    facereduce faces s3://my-bucket/shards -o s3://my-bucket/faces
    --gallery s3://my-bucket/gallery --device cuda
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
          serviceAccountName: facereduce-faces
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: head
              image: facereduce
              envFrom:
                - configMapRef: {name: facereduce-faces-storage}
                - secretRef: {name: facereduce-credentials, optional: true}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: facereduce-faces
            securityContext: {runAsNonRoot: true, runAsUser: 1000}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: facereduce
                envFrom:
                  - configMapRef: {name: facereduce-faces-storage}
                  - secretRef: {name: facereduce-credentials, optional: true}
                resources:
                  limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
