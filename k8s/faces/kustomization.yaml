# The image, the storage and the command: edit them here, then `kubectl apply -k` this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rayjob.yaml]

images:
  - {name: facereduce, newName: my-registry/facereduce, newTag: cuda}

configMapGenerator:
  - name: facereduce-faces-storage
    options: {disableNameSuffixHash: true}
    literals:
      - AWS_DEFAULT_REGION=us-east-1
      # For an S3 store other than AWS, add AWS_ENDPOINT_URL.

patches:
  - target: {kind: RayJob}
    # A shell reads the command, so quote any argument that has spaces.
    patch: |
      - op: replace
        path: /spec/entrypoint
        value: >-
          facereduce faces s3://my-bucket/shards -o s3://my-bucket/faces
          --gallery s3://my-bucket/gallery --device cuda
