"""Fetching models, from a server on loopback."""

import hashlib
import http.server
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest
from rig import free_port
from support import facereduce

from facereduce import FacereduceError
from facereduce.jobs.faces.model_list import list_models
from facereduce.models.core.errors import ModelError
from facereduce.models.detectors.yunet import YuNet
from facereduce.models.weights import download
from facereduce.models.weights.files import PublishedFile

BODY = bytes(range(256)) * 2000


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.takes_ranges else 0
        server.starts.append(start)
        time.sleep(server.pause)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(server.body) - start)
        self.end_headers()
        self.wfile.write(server.body[start:][: server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("FACEREDUCE_MODELS", str(tmp_path / "models"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(body=BODY, cuts=[], starts=[], pause=0, takes_ranges=True)
        url = f"http://127.0.0.1:{server.server_port}/model.onnx"
        server.file = PublishedFile("model.onnx", len(BODY), hashlib.sha256(BODY).hexdigest(), (url,))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_file_is_fetched_once_with_progress_and_again_if_it_is_damaged(server, tmp_path, capsys):
    assert server.file.checked_path() == server.file.checked_path() == tmp_path / "models/model.onnx"
    assert server.starts == [0] and "512.0/512.0 kB" in capsys.readouterr().err
    server.file.path.write_bytes(BODY[:-1])
    assert server.file.checked_path().read_bytes() == BODY and "is damaged" in capsys.readouterr().err


def test_a_mirror_stands_in_for_hugging_face(server, monkeypatch):
    monkeypatch.setattr(download, "HUGGING_FACE", hub := f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}/")
    assert replace(server.file, urls=(f"{hub}/model.onnx",)).checked_path().read_bytes() == BODY


@pytest.mark.parametrize(("takes_ranges", "starts"), [(True, [0, 1000, 3000, 6000]), (False, [0] * 4)])
def test_a_cut_connection_goes_on(server, takes_ranges, starts):
    server.cuts, server.takes_ranges = [1000, 2000, 3000], takes_ranges
    assert server.file.checked_path().read_bytes() == BODY and server.starts == starts


def test_a_later_run_goes_on_from_one_that_gave_up(server):
    server.cuts = [5000, 0, 0]
    with pytest.raises(ModelError, match="ended after 5,000"):
        server.file.checked_path()
    assert not server.file.path.exists()
    assert server.file.checked_path().read_bytes() == BODY and server.starts[-1] == 5000


@pytest.mark.parametrize("body", [BODY[::-1], b"<html>Log in to this network</html>"], ids=["other bytes", "a page"])
def test_wrong_bytes_never_become_the_model_or_spoil_the_next_try(server, body):
    server.body, server.takes_ranges = body, False
    with pytest.raises(ModelError, match="could not fetch model.onnx"):
        server.file.checked_path()
    assert not server.file.path.exists()
    server.body, server.takes_ranges = BODY, True
    assert server.file.checked_path().read_bytes() == BODY


def test_offline_it_tries_each_address_and_then_says_what_to_do(server):
    closed = f"http://127.0.0.1:{free_port()}/model.onnx"
    with pytest.raises(ModelError, match=f"models --fetch.*{closed}.*FACEREDUCE_MODELS"):
        replace(server.file, urls=(closed,)).checked_path()
    assert replace(server.file, urls=(closed, *server.file.urls)).checked_path().read_bytes() == BODY


def test_processes_that_start_together_fetch_once(server):
    server.pause = 1
    code = f"from facereduce.models.weights.files import PublishedFile; {server.file!r}.checked_path()"
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [process.wait(60) for process in processes] == [0] * 3
    assert server.starts == [0] and server.file.path.read_bytes() == BODY


def test_the_list_of_models(server, monkeypatch, capsys):
    lines = facereduce("models", env={"TORCH_HOME": str(server.file.path.parent)}).stdout.splitlines()
    assert [(line.split()[0], line.split()[4]) for line in lines[1:5]] == [
        ("yunet", "no"),
        ("sface", "no"),
        ("mtcnn", "yes"),
        ("facenet", "no"),
    ]
    assert "Apache-2.0" in lines[2] and "MIT" in lines[3]
    monkeypatch.setattr(YuNet, "file", server.file)
    list_models(["yunet"], fetch=True)
    assert "0.5 MB  yes" in capsys.readouterr().out
    with pytest.raises(FacereduceError, match="no model 'yolo'"):
        list_models(["yolo"], fetch=True)
