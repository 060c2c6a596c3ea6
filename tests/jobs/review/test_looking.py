"""Finding photos, the library's state, and what every page has in common, in a real browser."""

import os
import shutil
import zipfile
from pathlib import Path

from libraries import MIDDLE, group_of, named
from PIL import Image
from playwright.sync_api import expect
from reviewing import digest_of, served
from support import HERE, write

from facereduce import Library

ALL_PICTURES_ARE_THERE = "() => [...document.images].every((image) => image.naturalWidth)"


def found(tab):
    return sorted(Path(each.get_attribute("title")).stem for each in tab.page.locator(".photos a").all())


def downloaded(tab):
    with tab.page.expect_download() as download:
        tab.press("d")
    with zipfile.ZipFile(download.value.path()) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_photos_are_found_by_people_date_folder_and_a_face_and_downloaded(lib, tab):
    both = Image.new("RGB", (500, 250))
    for left, photo in (0, "later/a6.jpg"), (250, "later/b6.jpg"):
        both.paste(Image.open(photo), (left, 0))
    (exif := Image.Exif()).get_ifd(0x8769)[0x9003] = "1975:06:01 10:00:00"
    both.save(write("photos/Trip/A0.jpg", ""), exif=exif)
    with zipfile.ZipFile("photos/old.zip", "w") as archive:
        archive.write("later/a7.jpg", "a0.jpg")
    lib.update(**HERE)

    tab.submit("4")
    tab.press("/")
    tab.submit("Enter", "ann")
    assert found(tab) == ["A0", "a0", "a0", "a1", "a2", "a3", "a4", "a5"]
    tab.page.wait_for_function(ALL_PICTURES_ARE_THERE)
    os.unlink("photos/a5.jpg")
    files = downloaded(tab)
    assert b"a5.jpg: its file has been moved" in files.pop("missing.txt") and len({*map(str.lower, files)}) == 7
    originals = ["photos/Trip/A0.jpg", "later/a7.jpg", *(f"photos/a{number}.jpg" for number in range(5))]
    assert sorted(files.values()) == sorted(Path(each).read_bytes() for each in originals)

    tab.press("/")
    tab.submit("Enter", "Bo Berg")
    assert found(tab) == ["A0"]
    tab.page.go_back()
    assert len(found(tab)) == 8
    for field, text, photos in ("date", "1975-06", ["A0"]), ("folder", "trip", ["A0"]), ("date", "1976", []):
        tab.go("photos").fill(f"[name={field}]", text)
        tab.submit("Enter")
        assert found(tab) == photos
    tab.shows("No photo fits")

    def drop(data):
        script = """(bytes) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "visitor.jpg"));
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
        tab.page.evaluate(script, data if isinstance(data, int) else list(data))

    drop(b"no photo")
    tab.shows("visitor.jpg: it is not an image", "#failure", seconds=60)
    drop(100_000_001)
    tab.shows("past the limit of 100 MB", "#failure")
    with tab.page.expect_navigation():
        drop(Path("later/c6.jpg").read_bytes())
    assert found(tab) == [Path(name).stem for name in sorted(downloaded(tab))] == [f"c{each}" for each in range(6)]


def test_an_update_is_started_and_followed_and_its_troubles_have_reasons(lib, tab):
    write("disk/c6.jpg", Path("later/c6.jpg").read_bytes())
    lib.update("disk", **HERE)
    shutil.rmtree("disk")
    shutil.copy("later/a6.jpg", "photos")
    shutil.copy("photos/b0.jpg", "photos/b0 again.jpg")
    Image.open("photos/b1.jpg").resize((200, 200)).save("photos/b1 small.jpg")
    write("photos/empty.jpg", "")
    write("photos/cut.zip", Path(shutil.make_archive("whole", "zip", "gallery")).read_bytes()[:900])

    tab.submit("6")
    tab.shows("It is empty or cannot be reached")
    tab.submit("g")
    tab.click("Stop the update")
    tab.shows("The update has stopped", "main")
    tab.submit("g")
    tab.shows("An update is running")
    tab.go("suggestions")
    tab.face("a0").click()
    tab.submit("Delete")
    tab.submit("6")
    tab.shows("The update has finished", seconds=180)
    tab.shows("Scanning 5 files")
    assert named(lib, "Ann Lee") == "a1 a2 a3 a4 a5 a6"
    reasons = {
        "2 duplicates": ["b0 again.jpg 250 × 250, the same file", "200 × 200, the same picture in another size"],
        "failed file": ["empty.jpg", "The file is empty"],
        "1 damaged archive": ["cut.zip is damaged"],
        "1 missing photo": ["disk/c6.jpg", "Its disk or folder cannot be reached"],
    }
    for link, texts in reasons.items():
        tab.click(link, "main")
        for text in texts:
            tab.shows(text)
        tab.page.go_back()

    tab.go("suggestions")
    assert len(tab.photos_of()) == 12  # copies stand once
    os.unlink("photos/b2.jpg")
    tab.page.reload()
    assert tab.page.locator('.face img[src^="data:"]').count() == 12
    tab.go("photos")
    tab.shows("No picture: its file has been moved or deleted")


def test_every_view_has_an_address_keeps_text_as_text_and_fits_a_phone_in_the_dark(lib, address, open_tab):
    hostile = '"><img src=x onerror=alert(1)>{{7*7}}<script>alert(1)' + "w" * 80
    shutil.copy("photos/c0.jpg", f"photos/{hostile}.jpg")
    os.rename("photos/c1.jpg", os.fsdecode(b"photos/caf\xe9.jpg"))
    write(f"photos/broken {hostile}.jpg", "")
    lib.update(**HERE)
    lib.name(f"{hostile} twin", photo="photos/c2.jpg", at=MIDDLE)
    lib.name(hostile, photo="photos/c0.jpg", at=MIDDLE)

    tab, texts = open_tab(address, 360, 740, color_scheme="dark", has_touch=True), {}
    waiting = {tab.page.url}
    while waiting:
        response = tab.page.goto(url := waiting.pop())
        kind = "/".join("*" if any(map(str.isdigit, part)) else part for part in url.split("?")[0].split("/")[4:])
        texts[kind] = texts.get(kind, "") + tab.page.inner_text("body")
        assert response.ok and tab.page.evaluate("document.documentElement.scrollWidth") <= 360, url
        assert not tab.page.locator("img[onerror], script:not([src])").count()
        for link in tab.page.locator("a[href^='/']:not([download])").evaluate_all("all => all.map((a) => a.href)"):
            is_one_of_many = "/photos/" in link and digest_of("c0") not in link or "/people/1" in link or "?" in link
            if link not in texts and not (is_one_of_many and f"{digest_of('c0')}?" not in link):
                texts[link] = ""
                waiting.add(link)
    for kind in "people", "people/*", "people/*/forget", "people/alike", "photos/*", "history", "state/copies":
        assert hostile in texts[kind], kind
    assert hostile in texts["state/failed"] and "caf\\xe9.jpg" in texts["photos"] and "Group" in texts["groups/*"]
    assert tab.page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 24, 26)"

    tab.go("suggestions")
    tab.face("a0").tap()
    tab.page.locator(".offer", has_text="twin").tap()
    expect(tab.page.locator("#notice")).to_contain_text(f"{hostile} twin")


def test_an_empty_view_says_what_to_do_next(models, tmp_path, open_tab):
    Image.new("RGB", (64, 64)).save(write(tmp_path / "photos/blank.jpg", ""))
    Library(tmp_path / "lib").update(tmp_path / "photos", **HERE)
    with served(tmp_path / "lib") as address:
        tab = open_tab(address)
        for view in "suggestions", "groups", "groups/none", "groups/1", "people", "people/alike", "history":
            assert tab.go(view).locator(".empty a").first.is_visible(), view
            assert not tab.page.locator("#faces").is_visible()
        tab.go("photos")
        tab.click("blank.jpg")
        tab.press("+")
        tab.submit("Enter", "Missed")
        tab.shows("Missed confirmed")
        tab.press("?")
        tab.shows("select a range")


def test_back_shows_a_page_as_it_is_now(lib, tab):
    tab.open_group_of("c0")
    group = group_of(lib, "c0")
    tab.submit("Enter", "Cy")
    tab.page.go_back()
    tab.shows("No face is left in this group")
    assert tab.page.url.endswith(f"/groups/{group}")
