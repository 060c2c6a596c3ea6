"""Submitting to a real cluster, and waiting for its GPUs."""

import os
import subprocess
import sys
import time
from urllib.request import Request, urlopen

from photo_files import tar_of
from support import SAMPLES, cat, facereduce, files_in, write
from training_sets import in_tar

from facereduce import Result

JOB = """
import os, time
from facereduce import Job
from helper import shout

class Echo(Job):
    def __init__(self, text="", pause=0):
        self.text, self.pause = text, pause
    def map(self, key, line):
        time.sleep(self.pause)
        yield shout(line), self.text

class OnGpu(Job):
    num_gpus = 0.5
    def map(self, key, line):
        import ray
        time.sleep(0.05)
        yield os.getpid(), (self.gpu_index, int(ray.get_gpu_ids()[0]), os.environ.get("CUDA_VISIBLE_DEVICES"))
"""


def project(folder, lines="a\n"):
    write(folder / "code/job.py", JOB)
    write(folder / "code/helper.py", "def shout(text): return text.upper()")
    write(folder / "in", lines)
    return folder


def submit(rig, *command, options=(), env=None, **how):
    client = {name: value for name, value in rig.env.items() if name not in ("RAY_ADDRESS", "RAY_AUTH_MODE")}
    return facereduce("submit", "--address", rig.jobs_url, *options, "--", *command, env=client | (env or {}), **how)


def ray_job(rig, action, *arguments, **how):
    command = ["ray", "job", action, "--address", rig.jobs_url, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | rig.env, capture_output=True, text=True, timeout=120, **how)


def test_a_users_job_arrives_with_its_helpers_and_its_arguments_as_typed(rig, tmp_path):
    text = 'it\'s "$HOME" `x`; a  b'
    done = submit(rig, "run", "code/job.py:Echo", "in", "-o", "my out", "--set", f"text={text}", cwd=project(tmp_path))
    assert list(Result(tmp_path / "my out")) == [("A", text)] and "1 records in" in done.stdout


def test_a_streaming_jobs_files_go_with_it(rig, tmp_path):
    write(tmp_path / "mine/map.sh", "sed -f edits")
    write(tmp_path / "mine/edits", "s/a/b/")
    arguments = [write(tmp_path / "in", "a\n"), "-o", tmp_path / "out", "--mapper", "sh map.sh", "--file=edits"]
    elsewhere = ["--env", "FACEREDUCE_SUBMITTED_FROM=/a folder that the cluster lacks"]
    submit(rig, "stream", *arguments, options=elsewhere, cwd=tmp_path / "mine")
    assert list(Result(tmp_path / "out")) == [("b", None)]


def test_the_jobs_status_and_a_wrong_token(rig, tmp_path):
    assert "No such option" in submit(rig, "wordcount", "--nonsense", status=2).stdout
    assert "token" in submit(rig, "cat", "x", env={"RAY_AUTH_TOKEN": "0" * 64}, status=1).stderr


def test_a_stopped_job_is_a_failure_and_counters_reach_rays_metrics(rig, tmp_path):
    arguments = ["run", "code/job.py:Echo", "in", "-o", "out", "--set", "pause=0.2", "--split-size", "4"]
    token = {"Authorization": f"Bearer {rig.env['RAY_AUTH_TOKEN']}"}
    request = Request(f"http://127.0.0.1:{rig.metrics_port}/metrics", headers=token)
    command = [sys.executable, "-m", "facereduce", "submit", "--address", rig.jobs_url, "--", *arguments]
    with subprocess.Popen(
        command, env=os.environ | rig.env, cwd=project(tmp_path, "a\n" * 2000), stderr=subprocess.PIPE, text=True
    ) as follower:
        job = next(line for line in follower.stderr if line.startswith("Submitted")).split()[1]
        try:
            for _ in range(60):
                if 'counter="records_in"' in (metrics := urlopen(request).read().decode()):
                    break
                time.sleep(0.5)
        finally:
            ray_job(rig, "stop", job)
        assert "stopped" in follower.communicate(timeout=60)[1] and follower.returncode != 0
    assert "ray_facereduce_counter" in metrics


def test_plain_ray_job_submit_refuses_an_output_that_would_vanish(rig, tmp_path):
    relative = ["facereduce", "wordcount", "in", "-o", "out.txt"]
    refused = ray_job(rig, "submit", "--working-dir", project(tmp_path), "--", *relative)
    assert "temporary folder" in refused.stdout
    # Without a working directory: these nodes share a disk, and each would unpack it anew under the others.
    done = ray_job(rig, "submit", "--", "facereduce", "wordcount", tmp_path / "in", "-o", tmp_path / "out.txt")
    assert done.returncode == 0 and (tmp_path / "out.txt").read_text() == "a\t1\n", done.stdout


def test_a_job_waits_for_gpus_times_out_and_spreads_to_a_node_that_joins(rig, tmp_path):
    arguments = ["run", "code/job.py:OnGpu", "in", "-o", "out", "--split-size", "2"]
    timed_out = facereduce(*arguments, "--wait", "1", env=rig.env, cwd=project(tmp_path, "a\n" * 80), status=1)
    assert "no node with 1 CPU and 0.5 GPU joined" in timed_out.stderr
    with subprocess.Popen(
        ["facereduce", *arguments], env=os.environ | rig.env, cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as driver:
        assert any("Waiting" in line for line in driver.stderr)
        node = rig.add_node(num_cpus=4, num_gpus=2)
        try:
            driver.communicate(timeout=120)
        finally:
            rig.remove_node(node)
    pairs = list(Result(tmp_path / "out"))
    assert len(pairs) == 80 and len({pid for pid, _ in pairs}) <= 8  # processes are reused
    assert {seen for _, seen in pairs} == {(0, 0, None), (1, 1, None)}
    assert len(set(pairs)) == len(dict(pairs))  # and each stays on its card


def test_a_face_job_on_two_nodes_reads_and_writes_s3(rig, weights, bucket, s3_server):
    for path in SAMPLES.iterdir():
        write(f"{bucket}/photos/{path.name}", path.read_bytes())
    variables = [f"--env={name}={value}" for name, value in s3_server.items()]
    arguments = [
        f"{bucket}/photos",
        "-o",
        f"{bucket}/faces.parquet",
        "--gallery",
        f"{bucket}/photos",
        "--weights",
        weights.path,
    ]
    submit(rig, "faces", *arguments, options=variables)
    assert [row["faces"][0]["name"] for row in cat(f"{bucket}/faces.parquet")] == ["eileen-collins", "grace-hopper"]


def test_filter_and_blur_on_two_nodes_write_shards_to_s3(rig, models, bucket, s3_server, tmp_path):
    photos = {path.name: path.read_bytes() for path in sorted(SAMPLES.iterdir())}
    write(f"{bucket}/shards/0.tar", tar_of(photos))
    write(f"{bucket}/optout/grace.jpg", photos.pop("grace-hopper.jpg"))
    variables = [f"--env={name}={value}" for name, value in s3_server.items()]
    arguments = f"{bucket}/shards", "-o", f"{bucket}/clean", "--without", f"{bucket}/optout"
    submit(rig, "filter", *arguments, options=variables)
    assert files_in(f"{bucket}/clean") == {"0.tar": tar_of(photos)}
    submit(rig, "blur", f"{bucket}/clean", "-o", f"{bucket}/public", "--same-format", options=variables)
    blurred = in_tar(write(tmp_path / "0.tar", files_in(f"{bucket}/public")["0.tar"]))
    assert blurred.keys() == photos.keys() and all(blurred[name] != photos[name] for name in photos)


def test_workers_that_cannot_see_the_output_say_so(rig, tmp_path):
    """/proc/self/cwd is another folder for each process, as a node's own disk is for each node."""
    done = facereduce(
        "wordcount", project(tmp_path) / "in", "-o", "/proc/self/cwd/out", env=rig.env, cwd=tmp_path, status=1
    )
    assert "shared storage" in done.stderr
