import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from rig import Rig, free_port
from support import HERE, ROOT, SAMPLES, SHARED, WEIGHTS, need, write

from facereduce import Library, run
from facereduce.jobs.faces import Faces
from facereduce.models.detectors.yunet import YuNet
from facereduce.models.embedders.sface import SFace
from facereduce.models.pipeline.catalogue import Models
from facereduce.models.weights.files import UsersFile

os.environ.pop("FACEREDUCE_WEIGHTS", None)  # tests name the file, or else must do without
os.environ.pop("RAY_ADDRESS", None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(scope="session")
def shared():
    need(SHARED.is_dir(), f"the reference data is not at {SHARED}: set FACEREDUCE_SHARED")
    return SHARED


@pytest.fixture(scope="session")
def weights():
    need(WEIGHTS, "FACEREDUCE_WEIGHTS is not set")
    return UsersFile.at(WEIGHTS)


@pytest.fixture(scope="session")
def models():
    """The default pair. No test fetches it."""
    need(YuNet.file.is_here() and SFace.file.is_here(), "YuNet and SFace are not here: facereduce models --fetch")
    return Models(YuNet(), SFace())


@pytest.fixture(scope="session")
def lfw_photos(shared):
    return sorted((shared / "data/lfw/photos").rglob("*.jpg"))


@pytest.fixture(scope="session")
def scenes(shared):
    return sorted((shared / "data/wider/photos").iterdir())


@pytest.fixture(scope="session")
def home_as_made(shared, models, tmp_path_factory):
    """Six photos of each of four people, of whom Ann and Bo are in the gallery, and their library. Read only."""
    folder, lfw = tmp_path_factory.mktemp("home"), shared / "data/lfw/photos"
    people = {"Ann Lee": "Silvio_Berlusconi", "Bo Berg": "Tony_Blair", "cy": "Hugo_Chavez", "di": "Paul_Bremer"}
    for name in "photos", "gallery", "later":
        (folder / name).mkdir()
    for name, person in people.items():
        first, *others = sorted((lfw / person).iterdir())
        if name[0].isupper():
            shutil.copy(first, folder / f"gallery/{name}.jpg")
        for number, path in enumerate(others[:8]):
            shutil.copy(path, folder / ("photos" if number < 6 else "later") / f"{name[0].lower()}{number}.jpg")
    Library(folder / "lib").update(folder / "photos", gallery=folder / "gallery", **HERE)
    return folder


@pytest.fixture
def lib(home_as_made, tmp_path, monkeypatch):
    """In a copy of its own, as the current folder."""
    monkeypatch.chdir(shutil.copytree(home_as_made, tmp_path / "home"))
    hidden = home_as_made.rename(home_as_made.with_name("hidden"))  # so that the copy seems to have moved
    try:
        assert Library("lib").status()["roots"] == [str(Path("photos").absolute())]
    finally:
        hidden.rename(home_as_made)
    return Library("lib")


def source_of(commit, folder):
    source = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    need(source.returncode == 0, "the earlier releases are not in this checkout's history")
    subprocess.run(["tar", "-x"], input=source.stdout, cwd=folder, check=True)
    return folder / "src"


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The folder to import release 0.1.0 from."""
    folder = source_of("4a92abc", tmp_path_factory.mktemp("release"))
    (folder / "pi_heif.py").write_text("from pillow_heif import register_heif_opener")  # a dependency that it had
    return folder


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    return source_of("b41b39c", tmp_path_factory.mktemp("release"))


@pytest.fixture
def portraits(tmp_path):
    """The two bundled photos, which also make a gallery of two people."""
    return Path(shutil.copytree(SAMPLES, tmp_path / "portraits"))


@pytest.fixture(scope="session")
def third_release(tmp_path_factory):
    """The first with a library."""
    return source_of("29d989e", tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    need(chromium := shutil.which("chromium"), "chromium is not on the PATH")
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[only_loopback])


@pytest.fixture(scope="session")
def rig():
    """A head that runs no tasks, and two nodes with one CPU each."""
    with Rig(dashboard=True) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def s3_server():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_DEFAULT_REGION": "us-east-1"}
        variables |= {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
        try:
            wait_for_port(port)
            with pytest.MonkeyPatch.context() as patch:
                for name, value in variables.items():
                    patch.setenv(name, value)
                yield variables
        finally:
            server.kill()


@pytest.fixture
def bucket(s3_server):
    import boto3

    name = f"bucket-{secrets.token_hex(4)}"
    boto3.client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


def wait_for_port(port):

    for _ in range(300):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(port)


@pytest.fixture(scope="session")
def event_as_made(shared, models, tmp_path_factory):
    """Photos of five people, three of them in the gallery, and what `faces` makes of them. Read only."""
    folder, lfw = tmp_path_factory.mktemp("event"), shared / "data/lfw"
    people = sorted(
        (lfw / "gallery").iterdir(), key=lambda path: (-len(list((lfw / "photos" / path.name).glob("*"))), path)
    )
    for name, person in zip(["Ann Lee", 'Bo "B" O\'Neil', "Zoë", "fourth", "fifth"], people, strict=False):
        shutil.copytree(person, folder / ("gallery" if name[0].isupper() else "others") / name)
        for number, path in enumerate(sorted((lfw / "photos" / person.name).iterdir())[:5]):
            write(folder / f"photos/{name[:2].lower()}{number}.jpg", path.read_bytes())
    run(Faces(folder / "gallery", keep_embeddings=True), folder / "photos", folder / "faces", **HERE)
    return folder


@pytest.fixture
def event(event_as_made, tmp_path, monkeypatch):
    """A copy of its own, as the current folder."""
    monkeypatch.chdir(shutil.copytree(event_as_made, tmp_path / "event"))
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)  # which only follows the move
    return tmp_path / "event"


@pytest.fixture
def detected(monkeypatch):
    """The digests that reach the detector."""
    from facereduce.jobs.faces.scan import ScanFaces

    digests, find_faces = [], ScanFaces.find_faces

    def spy(self, batch, search):
        digests.extend(batch["key"].to_pylist())
        return find_faces(self, batch, search)

    monkeypatch.setattr(ScanFaces, "find_faces", spy)
    return digests
