"""The app without a browser: who may ask, what they may ask, and lists that are longer than a page."""

import re
import shutil
import socket
from html import unescape
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from libraries import MIDDLE, named
from PIL import Image
from reviewing import digest_of
from support import HERE, facereduce, write

from facereduce.jobs.review import duplicates, problem_files, queues, server, tiles
from facereduce.jobs.review.views import history, people, photos


def ask(address, path, method="GET", body=None, **headers):
    connection = HTTPConnection(urlsplit(address).netloc)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    return (response := connection.getresponse()), response.read().decode(errors="replace")


def sign_in(address):
    response, _ = ask(address, f"/?{urlsplit(address).query}")
    return response.headers["Location"], response.headers["Set-Cookie"].partition(";")[0]


def test_it_needs_its_token_its_own_host_and_for_a_write_its_own_origin(lib, address):
    (home, cookie), port = sign_in(address), urlsplit(address).port
    assert [each.laddr.ip for each in psutil.net_connections() if each.laddr.port == port and not each.raddr] == [
        "127.0.0.1"
    ]
    picture = f"{home}photos/{digest_of('a0')}/small.jpg"
    for path in "/", "/?token=wrong", "/?token=%C3%A9", f"{home}people", picture, f"{home}photos.zip", f"{home}pulse":
        response, text = ask(address, path, Cookie=f"{cookie}x")
        assert response.status == 403 and home.strip("/") not in text + str(response.headers)
    for host, status in (f"localhost:{port + 1}", 200), (f"other.test:{port}", 403), ("127.0.0.1.other.test", 403):
        assert ask(address, picture, Cookie=cookie, Host=host)[0].status == status

    form = {"Cookie": cookie, "Content_Type": "application/x-www-form-urlencoded"}
    own, rename = f"http://127.0.0.1:{port}", (address, f"{home}people/1/rename", "POST", "name=Other")
    for headers in {"Origin": f"{own}0"}, {"Origin": "null"}, {"Sec_Fetch_Site": "same-site"}:
        assert ask(*rename, **form, **headers)[0].status == 403
    assert named(lib, "Other") == ""
    assert ask(*rename, **form, Origin=own)[0].status == 200 and named(lib, "Other")
    too_long = {"Cookie": cookie, "Content_Length": "100000001"}
    assert ask(address, f"{home}photos/like", "POST", **too_long)[0].status == 413


def test_a_ticket_works_once_and_a_port_or_a_folder_that_will_not_do_is_said(lib):
    running = server.Server("lib")
    try:
        ticket = running.address(for_one_use=True)
        assert [running.app.test_client().get(ticket).status_code for _ in range(2)] == [303, 403]
    finally:
        running.close()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refusal = facereduce("library", "review", "lib", "--port", taken.getsockname()[1], status=1)
    assert "Give another --port" in refusal.stderr
    assert "is not a library" in facereduce("library", "review", "photos", status=1).stderr


@pytest.fixture
def client(lib):
    running = server.Server("lib")
    client = running.app.test_client()
    client.home = client.get(running.address()).location
    client.open_at = lambda path, **options: client.open(client.home + path, base_url="http://127.0.0.1", **options)
    yield client
    running.close()


def test_a_request_that_the_app_never_makes_gets_a_plain_refusal(lib, client):
    huge = "9" * 30
    gets = f"""people/{huge} people/0 people/99/forget groups/{huge} groups?after={huge}&after=1 history?after=x
        photos?with=x photos?with=99 photos?date=soon photos?like=gone photos?name=Nobody photos/abc faces/x.jpg
        faces/0x0.jpg photos/..%2F..%2Fgallery%2FAnn%20Lee.jpg/small.jpg static/..%2Fserver.py""".split()
    assert {path: status for path in gets if not 400 <= (status := client.open_at(path).status_code) < 500} == {}
    box = f"photos/{digest_of('a0')}/box"
    posts = [
        ("faces/name", {"name": "X"}),
        ("faces/name", {"name": "X", "face": "0x0:1:0"}),
        ("faces/confirm", {"face": "nonsense"}),
        ("people/1/rename", {"name": " "}),
        ("people/1/merge/1", {}),
        ("people/1/differs/99", {}),
        ("history/undo", {"action": "0"}),
        (box, {"name": "X", "box": "nan,0,1,1"}),
        (box, {"name": "X", "box": "0,0,1"}),
        (box, {"name": "X", "box": "0.5,0.5,0.5,0.9"}),
    ]
    lib.name("Cy", photo="photos/c0.jpg", at=MIDDLE)
    for path, form in posts:
        assert 400 <= client.open_at(path, method="POST", data=form).status_code < 500, (path, form)
    assert lib.undo() == "naming a face as Cy"


def test_every_list_is_whole_across_its_pages(lib, client, monkeypatch):
    for number in range(5):
        write(f"photos/broken {number}.jpg", "")
        shutil.copy(f"photos/a{number}.jpg", f"photos/copy {number}.jpg")
        Image.open(f"photos/b{number}.jpg").resize((200, 200)).save(f"photos/a smaller {number}.jpg")
        write(f"photos/cut {number}.zip", b"PK\x03\x04" + bytes(99))
        Image.new("L", (9, 9), number).save(f"photos/gone {number}.png")
    for path in Path("later").glob("[cd]*"):
        shutil.copy(path, "photos")
    lib.update(**HERE)
    for path in Path("photos").glob("gone*"):
        path.unlink()
    lib.update(**HERE)
    for number in range(3):
        lib.name(f"Twin {number}", photo=f"photos/b{number}.jpg", at=MIDDLE)
        lib.name("Ann Lee", photo=f"photos/a{number}.jpg", at=MIDDLE)

    def items(view, pattern):
        """And the number of pages."""
        pages = [client.open_at(view).text]
        while following := re.search(r'href="([^"]+)" rel="next"', pages[-1]):
            pages.append(client.open_at(unescape(following[1]).removeprefix(client.home)).text)
        return sorted(each for page in pages for each in re.findall(pattern, page)), len(pages)

    ann = re.search(r'people/(\d+)">Ann Lee', client.open_at("suggestions").text)[1]
    face = r'id="pick-([^"]+)"'
    lists = dict.fromkeys([f"people/{ann}", f"people/{ann}/confirmed", "groups/1", "groups/none"], face) | {
        "suggestions": r'<section id="person-(\d+)',
        "groups": r'id="group-(\d+)',
        "people?q=e": r'id="person-(\d+)',
        "photos": r'<a href="[^"]+" title="([^"]+)',
        "photos?folder=photos": r'<a href="[^"]+" title="([^"]+)',
        "history": r'id="undo-(\d+)',
        "people/alike": r"differs/\d+",
        "state/failed": r"broken \d",
        "state/damaged": r'path">[^<]+cut \d',
        "state/absent": r"gone \d",
        "state/copies": r"<b>([^<]+jpg)",
    }
    whole = {view: items(view, pattern)[0] for view, pattern in lists.items()}
    assert whole["photos"] == sorted(row["path"] for row in lib.photos()) and len(whole["state/copies"]) == 10
    sizes = (tiles, "PAGE"), (queues, "MOST_PEOPLE"), (queues, "GROUPS_ON_A_PAGE"), (people, "PEOPLE_ON_A_PAGE")
    sizes += (photos, "PHOTOS_ON_A_PAGE"), (history, "ACTIONS_ON_A_PAGE"), (people, "PAIRS_ON_A_PAGE")
    for module, name in *sizes, (problem_files, "ROWS_ON_A_PAGE"), (duplicates, "SETS_ON_A_PAGE"):
        monkeypatch.setattr(module, name, 1)
    for view, pattern in lists.items():
        assert items(view, pattern) == (whole[view], len(whole[view])) and len(whole[view]) > 1, view
