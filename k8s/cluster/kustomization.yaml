# The image, the storage: edit them here, then `kubectl apply -k` this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [raycluster.yaml]

images:
  - {name: facereduce, newName: my-registry/facereduce, newTag: cuda}

configMapGenerator:
  - name: facereduce-cluster-storage
    options: {disableNameSuffixHash: true}
    literals:
      - AWS_DEFAULT_REGION=us-east-1
      # For an S3 store other than AWS, add AWS_ENDPOINT_URL.
