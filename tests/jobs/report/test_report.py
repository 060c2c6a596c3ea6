"""The report, in a real browser."""

import os
import re
import shutil
from pathlib import Path

import pytest
from photo_files import shard_of
from support import HERE, SAMPLES, facereduce, write

from facereduce import FacereduceError, run
from facereduce.jobs.duplicates.command import dedup_images
from facereduce.jobs.duplicates.skip import WithoutCopies
from facereduce.jobs.export.pack import Pack
from facereduce.jobs.faces import Faces
from facereduce.jobs.faces.group import Group
from facereduce.jobs.faces.match import Match
from facereduce.jobs.report import companions, survey
from facereduce.jobs.report.page import write_report


@pytest.fixture
def report(browser, tmp_path):
    """Writes one and opens it. Any request, script error or dialog fails the test."""
    page, trouble = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or trouble.append(request))
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: message.type != "error" or trouble.append(message.text))

    def open_report(results, **options):
        write_report(results, tmp_path / "report.html", **options)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert not trouble


def test_a_face_opens_in_its_photo_by_keyboard_and_nothing_can_be_edited(event, report):
    run(Group("faces"), "faces", "groups", **HERE)
    lines = "".join(f"fo{number}.jpg,125,125,Fourth\n" for number in range(5))
    write("gallery/corrections.csv", f"image_id,x,y,name\n{lines}gone.jpg,1,1,Not For Others\n")
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    page = report("faces", groups="groups")
    while page.evaluate("document.activeElement.title") != "an0.jpg":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.input_value("#path") == str(event / "photos/an0.jpg") and page.locator("#large").is_visible()
    marker, view = (page.locator(each).bounding_box() for each in ("#marker", "#large"))
    assert marker["x"] < view["x"] + view["width"] / 2 < marker["x"] + marker["width"] and marker["width"] > 100
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.title") == "an0.jpg"
    text = page.inner_text("body")
    assert "1 group has been named" in text and text.count("group-000") == 1 and "confirmed" in text
    assert not page.locator("input:not([readonly])").count() and "Not For Others" not in page.content()

    os.rename("gallery", "moved")
    assert "Fourth" in report("faces").inner_text("body")


def test_a_cut_zip_counts_as_an_error(event, report):
    shutil.make_archive("cut", "zip", "photos")
    write("photos/cut.zip", Path("cut.zip").read_bytes()[:-200])
    with pytest.raises(FacereduceError, match="damaged"):
        run(Faces(), "photos", "partial", **HERE)
    page = report("partial")
    assert "1 error" in " ".join(page.inner_text(".totals").split()) and "cut.zip" in page.inner_text("dl")


def test_hostile_names_stay_text_and_the_page_fits_a_phone_the_dark_and_paper(models, tmp_path, report):
    hostile = '"><img src=x onerror=document.title=1><\u2044script><script>document.title=1' + "w" * 80
    write(tmp_path / f"photos/{hostile}.jpg", (SAMPLES / "grace-hopper.jpg").read_bytes())
    write(tmp_path / f"photos/broken {hostile}.jpg", "")
    write(tmp_path / "photos/corrections.csv", "image_id,x,y,name\ngone.jpg,1,1,</script><script>alert(1)\n")
    run(
        Faces(tmp_path / "photos"),
        run(Pack(), tmp_path / "photos", tmp_path / "shards", **HERE),
        tmp_path / "faces",
        **HERE,
    )
    page = report(tmp_path / "faces")
    assert page.title() == "faces · facereduce" and page.inner_text("h3").startswith(hostile)
    assert page.locator("script").count() == 2 and "1 person" in " ".join(page.inner_text(".totals").split())
    assert all(page.locator(link.get_attribute("href")).count() for link in page.locator("nav a").all())
    assert (
        page.evaluate("document.documentElement.scrollWidth") == 390
        and page.locator("dd").first.bounding_box()["width"] > 300
    )
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(255, 255, 255)"
    page.emulate_media(media="print")
    assert not page.locator("nav").is_visible()
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(0, 0, 0)"


def test_a_picture_is_the_right_one_or_says_why_there_is_none(event, report):
    os.rename("photos/an3.jpg", os.fsdecode(b"photos/caf\xe9.jpg"))
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    os.replace("photos/fo0.jpg", "photos/an0.jpg")
    write("photos/an1.jpg", "")
    os.unlink("photos/an2.jpg")
    faces = report("faces").locator('section:has([title="an0.jpg"]) .face').all()
    shown = {
        face.get_attribute("title"): face.locator("img").count() or face.locator(".gone").inner_text() for face in faces
    }
    assert shown == {
        "an0.jpg": "the photo has changed since the run",
        "an1.jpg": "its file is empty",
        "an2.jpg": "its file has been moved or deleted",
        "an4.jpg": 1,
        "caf\\xe9.jpg": 1,
    }


def test_in_the_first_releases_results_a_shared_id_shows_no_wrong_picture(first_release, shared, tmp_path, report):
    photos = [path.read_bytes() for path in sorted((shared / "data/lfw/gallery").glob("*/*"))[::2][:2]]
    write(tmp_path / "a.seq", shard_of([*(("1.jpg", data) for data in photos), ("2.jpg", photos[0])]))
    facereduce("faces", tmp_path / "a.seq", "-o", tmp_path / "out", "--local", env={"PYTHONPATH": str(first_release)})
    page = report(tmp_path / "out")
    assert page.locator(".samples img").count() == 1 and "several photos in its shard" in page.inner_text(".samples")


def test_copies_can_be_told_apart_and_each_cut_says_so(event, report, monkeypatch):
    for copy in "usb", "backup", "nas":
        shutil.copytree("photos", copy)
    write("usb/clip.mov", "video")
    inputs = ["photos", "usb", "backup", "nas"]
    dedup_images(inputs, "copies", **HERE)
    run(Faces("gallery", photos=WithoutCopies("copies")), inputs, "named", **HERE)
    monkeypatch.setattr(companions, "MOST_GROUPS", 3)
    monkeypatch.setattr(companions, "PER_GROUP", 2)
    monkeypatch.setattr(survey, "FACES_PER_PERSON", 2)
    text = " ".join(report("named", duplicates="copies").inner_text("body").split())
    for words in (
        "3 of 25 sets",
        "1 of 3 copies",
        "2 of 5 faces",
        "6 of 15 named faces",
        "75 copies skipped",
        "1 other file skipped",
    ):
        assert words in text
    assert f"facereduce cat {event}/copies" in text and f"from {event}/photos, {event}/usb" in text
    assert re.search(rf"Keep {event}/backup/\S+ [\d.]+ kB\. It is the best of 4.*? Copy {event}/nas/", text)


def test_groups_and_duplicates_of_other_photos_are_refused(event, portraits):
    run(Group("faces"), "faces", "groups", **HERE)
    dedup_images("photos", "copies", **HERE)
    run(Faces(), portraits, "unrelated", **HERE)
    for options in {"groups": "groups"}, {"duplicates": "copies"}:
        with pytest.raises(FacereduceError, match="are not of"):
            write_report("unrelated", "report.html", **options)


def test_a_second_export_is_refused_before_it_renumbers_the_groups(event):
    command = "group", "faces", "-o", "groups", "--export", "unsorted", "--local"
    for _ in range(2):
        facereduce(*command)
    parts = list(Path("groups").glob("part-*"))
    shutil.copytree("faces", "older faces")
    assert "not empty" in facereduce(*command[:2], "older faces", *command[2:], status=1).stderr
    shutil.copy("photos/fi0.jpg", "photos/new.jpg")
    run(Faces("gallery", keep_embeddings=True), "photos", "faces", **HERE)
    assert "not empty" in facereduce(*command, status=1).stderr and list(Path("groups").glob("part-*")) == parts


def test_groups_are_not_exported_over_another_job(event):
    facereduce("export", "crops", "faces", "-o", "crops", "--local")
    crops = list(Path("crops").glob("*/*.jpg"))
    refusal = facereduce("group", "faces", "-o", "groups", "--export", "crops", "--local", status=1).stderr
    assert "another job" in refusal and crops and all(map(Path.exists, crops))


def test_damage_heads_the_page_even_after_match_and_a_lone_file_is_not_called_detection_only(event, report):
    write("cut.seq", shard_of({path.name: path.read_bytes() for path in Path("photos").iterdir()})[:-99])
    with pytest.raises(FacereduceError, match="damaged"):
        run(Faces(keep_embeddings=True), "cut.seq", "partial", **HERE)
    run(Match("partial", "gallery"), "partial", "named.jsonl", allow_incomplete=True, **HERE)
    for results in "partial", "named.jsonl":
        alarm = report(results).locator(".alarm")
        assert "cut.seq is damaged" in alarm.inner_text() and alarm.bounding_box()["y"] < 400
    shutil.rmtree("_named.jsonl.work")
    assert "Detection only" not in report("named.jsonl").inner_text("body")
