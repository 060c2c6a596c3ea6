"""The manifests, against KubeRay's schemas and the rules that its operator adds."""

import gzip
import json
import os
import re
import shutil
import subprocess
from importlib.metadata import version

import jsonschema
import pytest
import yaml
from support import ROOT, SAMPLES, cat, need, write

from facereduce import run
from facereduce.cluster.core.version import __version__
from facereduce.jobs.export.pack import Pack

FOLDERS = ["faces", "text", "cluster"]


def built(folder):
    """What `kubectl apply -k` would send: Ray's resource, and the others by kind."""
    need(shutil.which("kubectl"), "kubectl is not installed")
    documents = yaml.safe_load_all(subprocess.check_output(["kubectl", "kustomize", ROOT / "k8s" / folder]))
    by_kind = {document["kind"]: document for document in documents}
    return by_kind.pop("RayCluster" if folder == "cluster" else "RayJob"), by_kind


def closed(schema):
    """Kubernetes drops unknown fields in silence. Here they fail."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False} | schema
        if schema.get("type") == "object" and "properties" in schema
        else schema
    )


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_schema_accepts_it_and_would_refuse_a_typo(shared, folder):
    resource, _ = built(folder)
    definition = yaml.load(
        gzip.decompress((shared / f"kuberay/ray.io_{resource['kind'].lower()}s.yaml.gz").read_bytes()), yaml.CSafeLoader
    )
    (schema,) = (
        v["schema"]["openAPIV3Schema"]
        for v in definition["spec"]["versions"]
        if f"ray.io/{v['name']}" == resource["apiVersion"]
    )
    validator = jsonschema.Draft4Validator(closed(schema))
    validator.validate(resource)
    resource["spec"].get("rayClusterSpec", resource["spec"])["workerGroupSpecs"][0]["maxReplica"] = 1
    assert not validator.is_valid(resource)


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_operators_rules_and_our_own(folder):
    resource, others = built(folder)
    spec, is_job = resource["spec"], resource["kind"] == "RayJob"
    cluster = spec["rayClusterSpec"] if is_job else spec
    assert re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name := resource["metadata"]["name"]) and len(name) <= (
        47 if is_job else 53
    )
    if is_job:
        assert spec["shutdownAfterJobFinishes"] and spec["backoffLimit"] > 0 and "--overwrite" not in spec["entrypoint"]
        assert spec["preRunningDeadlineSeconds"] > 0
        assert not spec.keys() & {
            "clusterSelector",
            "submissionMode",
            "suspend",
            "activeDeadlineSeconds",
            "runtimeEnvYAML",
        }
    assert (
        cluster["authOptions"] == {"mode": "token"}
        and cluster["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    )
    assert cluster["headGroupSpec"]["rayStartParams"] == {"num-cpus": "0"} and cluster["enableInTreeAutoscaling"]
    for group in cluster["workerGroupSpecs"]:
        assert 0 == group["replicas"] == group["minReplicas"] < group["maxReplicas"]
        assert not group["rayStartParams"] and not group.keys() & {"resources", "idleTimeoutSeconds"}
    for group in cluster["headGroupSpec"], *cluster["workerGroupSpecs"]:
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"] and pod.get("restartPolicy", "Never") == "Never"
        assert container["image"] == f"my-registry/facereduce:{__version__}-{'cpu' if folder == 'text' else 'cuda'}"
        assert pod["serviceAccountName"] == others["ServiceAccount"]["metadata"]["name"]
        assert container["envFrom"][0]["configMapRef"]["name"] == others["ConfigMap"]["metadata"]["name"]
        assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (group.get("groupName") == "gpu")


def run_entrypoint(rig, command, bucket, variables):
    environment = json.dumps({"env_vars": variables})
    command = command.replace("s3://my-bucket", bucket)
    line = f"ray job submit --address {rig.jobs_url} --runtime-env-json '{environment}' -- {command}"
    return subprocess.run(line, shell=True, env=os.environ | rig.env, capture_output=True, text=True, timeout=240)


def test_the_text_jobs_entrypoint_runs_and_a_retry_resumes(rig, bucket, s3_server):
    write(f"{bucket}/orders/part-00000", "1\t007\tnoon\n2\t007\tnight\n")
    runs = [run_entrypoint(rig, built("text")[0]["spec"]["entrypoint"], bucket, s3_server) for _ in range(2)]
    assert cat(f"{bucket}/goods") == [{"key": "007"}] and "2 from an earlier run" in runs[1].stdout


def test_the_face_jobs_entrypoint_asks_for_a_gpu_and_runs_on_the_cpu_without_that(rig, models, bucket, s3_server):
    run(Pack(), SAMPLES, f"{bucket}/shards", local=True, quiet=True)
    write(f"{bucket}/gallery/Grace Hopper.jpg", (SAMPLES / "grace-hopper.jpg").read_bytes())
    command = built("faces")[0]["spec"]["entrypoint"]
    node = rig.add_node(num_cpus=1, num_gpus=1)
    try:
        on_logical_gpu = run_entrypoint(rig, command, bucket, s3_server | {"CUDA_VISIBLE_DEVICES": ""})
    finally:
        rig.remove_node(node)
    assert on_logical_gpu.returncode == 1 and "device cuda:0 was asked for, but" in on_logical_gpu.stdout
    assert run_entrypoint(rig, command.replace("cuda", "cpu"), bucket, s3_server).returncode == 0
    assert [row["faces"][0]["name"] for row in cat(f"{bucket}/faces")] == [None, "Grace Hopper"]
