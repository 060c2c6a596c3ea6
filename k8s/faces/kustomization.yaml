# Edit the image and the storage here, and the command in rayjob.yaml. Then `kubectl apply -k` this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [serviceaccount.yaml, rayjob.yaml]

images:
  - {name: facereduce, newName: my-registry/facereduce, newTag: 0.3.0-cuda} # a new tag for each build, since nodes cache tags

generatorOptions: {disableNameSuffixHash: true}
configMapGenerator:
  - name: facereduce-faces-storage
    literals:
      - AWS_DEFAULT_REGION=us-east-1
      # For an S3 store other than AWS, add AWS_ENDPOINT_URL.
