"""Naming, in a real browser."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from libraries import MIDDLE, files_holding, group_of, named, names
from PIL import Image
from playwright.sync_api import expect
from reviewing import digest_of, served
from rig import free_port
from support import HERE


def test_suggestions_are_decided_by_click_range_and_keys_and_outlast_a_restart(lib, open_tab):
    with served("lib") as address:
        tab = open_tab(address)
        ann, bo = (tab.photos_of(f"section:has-text('{name}')") for name in ("Ann Lee", "Bo Berg"))
        assert sorted(ann) == named(lib, "Ann Lee").split() and len(ann) == len(bo) == 6
        similarity = {row["image_id"]: max(f["similarity"] or 0 for f in row["faces"]) for row in lib.rows()}
        assert ann == sorted(ann, key=lambda photo: similarity[f"{photo}.jpg"])

        tab.face(ann[3]).click()
        tab.face(bo[1]).click(modifiers=["Shift"])
        tab.submit("Enter")
        tab.shows("naming 5 faces as Ann Lee and Bo Berg")
        tab.face(ann[0]).click()
        tab.submit("Delete")
        tab.face(bo[5]).focus()
        tab.press("Space")
        tab.submit("Enter", "Cousin")
    expected = dict.fromkeys(ann[3:], "Ann Lee!") | dict.fromkeys(bo[:2], "Bo Berg!") | {ann[0]: None, bo[5]: "Cousin!"}
    assert expected.items() <= names(lib).items() and sum("!" in (each or "") for each in names(lib).values()) == 6

    with served("lib") as address:
        tab = open_tab(address)
        assert not set(tab.photos_of()) & set(expected)
        tab.submit("5")
        tab.click("Undo", "li:has-text('Ann Lee and Bo Berg')")
    assert named(lib, "Ann Lee!") == named(lib, "Bo Berg!") == "" and named(lib, "Cousin!") == bo[5]


def test_a_face_that_was_not_on_the_screen_is_not_confirmed(lib, address, open_tab):
    tab = open_tab(address, 320, 385)
    tab.open_group_of("c0")
    tab.shows("not yet seen")
    seen = tab.photos_of(".face:has(:checked)")
    tab.submit("Enter", "Cy")
    assert 0 < len(seen) < 6 and named(lib, "Cy!").split() == sorted(seen) and len(named(lib, "Cy").split()) > 0

    tab.go("suggestions")
    at_first = tab.page.inner_text("#selected")
    tab.page.mouse.wheel(0, 150)
    expect(tab.page.locator("#selected")).not_to_have_text(at_first)
    tab.press("Control+a")
    seen, everyone = tab.photos_of(".face:has(:checked)"), tab.photos_of()
    before = {photo for photo, name in names(lib).items() if "!" in (name or "")}
    tab.submit("Enter")
    assert 0 < len(seen) < len(everyone)
    assert {photo for photo, name in names(lib).items() if "!" in (name or "")} == before | set(seen)


def test_groups_are_named_in_turn_with_faces_left_out_or_are_ignored(lib, tab):
    tab.submit("2")
    tab.submit("n")
    first, *others = tab.photos_of()
    tab.face(first).click()
    tab.submit("Enter", "Fiona")
    assert named(lib, "Fiona!").split() == sorted(others) and names(lib)[first] is None

    second = tab.photos_of()
    assert len(second) == 6 and not {first, *others} & set(second)
    tab.face(second[0]).click()
    tab.submit("-")
    assert tab.page.url.endswith("/suggestions") and not group_of(lib, second[0])
    tab.go("groups/none")
    assert set(tab.photos_of()) & set(second) == {second[0]}
    tab.submit("Control+z")
    assert sorted(tab.photos_of()) == sorted(second) and group_of(lib, second[0])

    tab.go("groups/none")
    tab.face(first).click()
    expect(tab.page.locator(".offer").first).to_contain_text("Fiona likely")


def test_to_select_only_some_of_a_group_rejects_none_and_suggestions_then_appear(lib, address, open_tab):
    tab, watching = open_tab(address), open_tab(address)
    before = watching.photos_of()
    watching.face(before[0]).click()
    tab.open_group_of("c0")
    tab.press("Escape", "Escape")
    tab.face("c0").click()
    tab.submit("Enter", "Cy")
    watching.has_faces(17)
    assert watching.photos_of()[:12] == before and watching.photos_of(".face:has(:checked)") == before[:1]
    assert (named(lib, "Cy!"), named(lib, "Cy")) == ("c0", "c1 c2 c3 c4 c5")


def test_typing_offers_names_the_likeliest_first_and_enter_takes_what_was_typed(lib, tab):
    for name, photo in ("Zoë Anders", "c0"), ("Anders Berg", "d0"):
        lib.name(name, photo=f"photos/{photo}.jpg", at=MIDDLE)
    offers = tab.page.locator(".offer")
    for photo, first in ("c1", "Zoë Anders"), ("d1", "Anders Berg"):
        tab.go("suggestions")
        tab.face(photo).click()
        tab.page.keyboard.type("anders")
        expect(offers).to_have_count(2)
        expect(offers.first).to_contain_text(first)
    tab.page.fill("#name", "zoe")
    expect(offers).to_have_count(1)
    tab.press("ArrowDown")
    tab.submit("Enter")
    tab.face("a0").click()
    tab.submit("Enter", "Ann")
    assert (names(lib)["d1"], names(lib)["a0"]) == ("Zoë Anders!", "Ann!")


def test_people_are_found_renamed_split_pointed_out_and_merged(lib, tab):
    lib.name("Cy", group=group_of(lib, "c0"))
    tab.submit("3")
    tab.press("/")
    tab.submit("Enter", "CY")
    assert tab.page.locator(".person").count() == 1
    tab.click("Cy", "main")
    old_address = tab.page.url
    tab.press("=")
    tab.submit("Enter", "Cyril")
    assert tab.page.inner_text("h1") == "Cyril" and len(tab.photos_of()) == 6 and tab.page.url != old_address

    tab.press("ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight")
    three = tab.photos_of(".face:has(:checked)")
    tab.submit("Enter", "Twin")
    assert named(lib, "Twin!").split() == sorted(three) and len(three) == lib.person("Cyril")["confirmed"] == 3

    tab.submit("3")
    tab.shows("1 pair of people looks like one")
    tab.submit("m")
    tab.click("They are two people")
    tab.shows("No two people look like one")
    tab.submit("Control+z")
    tab.click("Merge as Cyril")
    assert named(lib, "Cyril!") == "c0 c1 c2 c3 c4 c5"
    assert tab.page.goto(old_address).ok and tab.page.inner_text("h1") == "Cyril"


def test_forgetting_shows_first_what_will_go(lib, tab):
    lib.name("Cyril Quill", group=group_of(lib, "c0"))
    lib.export("crops", "crops", **HERE)
    with closing(sqlite3.connect("lib/catalogue.sqlite")) as catalogue:
        [(crop,)] = catalogue.execute("SELECT jpeg FROM crops JOIN faces ON id = face WHERE verdict = 'is' LIMIT 1")
    assert files_holding("lib", crop[-300:])
    tab.go("people")
    tab.click("Cyril Quill", "main")
    tab.click("Forget")
    tab.shows("crops of 6 faces")
    tab.shows(str(Path("crops").absolute()))
    assert lib.person("Cyril Quill")["photos"] == 6

    lib.name("Cyril Quill", photo="photos/b0.jpg", at=MIDDLE)
    tab.page.click(".danger")
    tab.shows("Not saved. Their names or faces have changed")
    lib.undo()
    tab.page.click(".danger")
    tab.shows("They are forgotten")
    assert not files_holding(".", b"Quill") and not files_holding("lib", crop[-300:]) and lib.person("Bo Berg")
    tab.go(f"photos/{digest_of('c0')}")
    assert tab.page.locator(".box[for]").count() == tab.page.locator(".face").count() + 1


def test_in_a_photo_a_face_is_named_or_removed_and_a_missed_one_drawn(lib, address, open_tab):
    pair = Image.new("RGB", (750, 250), "grey")
    for left, photo in (0, "later/a6.jpg"), (250, "later/c6.jpg"):
        pair.paste(Image.open(photo).crop((60, 30, 190, 220)), (left + 60, 30))
    pair.save("photos/pair.jpg")
    lib.update(**HERE)

    def faces():
        [row] = (row for row in lib.rows() if row["image_id"] == "pair.jpg")
        return [(int(each["box"][0] // 250), each["name"]) for each in sorted(row["faces"], key=lambda f: f["box"])]

    tab = open_tab(address)
    tab.face("pair").focus()
    tab.submit(".")
    boxes, frame = tab.page.locator(".box[for]"), tab.page.locator("#frame img").bounding_box()
    assert boxes.count() == 2 and tab.page.locator(".box.selected").inner_text() == "Ann Lee?"
    box = boxes.last.bounding_box()
    assert box["x"] < frame["x"] + frame["width"] / 2 < box["x"] + box["width"] < frame["x"] + frame["width"] * 0.6

    tab.press("Escape")
    boxes.last.click()
    group = group_of(lib, "pair")
    tab.submit("#")
    assert faces() == [(0, "Ann Lee")] and boxes.count() == 1 and group and not group_of(lib, "pair")
    tab.submit("Control+z")
    assert group_of(lib, "pair") == group
    tab.press("Escape")
    boxes.last.click()
    tab.submit("Enter", "Cy")

    tab.press("+")
    tab.page.mouse.move(frame["x"] + frame["width"] * 0.9, frame["y"] + frame["height"] * 0.7)
    tab.page.mouse.down()
    tab.page.mouse.move(frame["x"] + frame["width"] * 0.8, frame["y"] + frame["height"] * 0.3)
    tab.page.mouse.up()
    tab.submit("Enter", "From Behind")
    assert faces() == [(0, "Ann Lee"), (1, "Cy"), (2, "From Behind")]
    [drawn] = (face for face in lib.photos("From Behind")[0]["faces"] if face["score"] is None)
    assert max(abs(got - due) for got, due in zip(drawn["box"], [600, 75, 675, 175], strict=True)) < 2

    tab.press("+", *["ArrowRight"] * 18, "Shift+ArrowDown")
    tab.submit("Enter", "By Keys")
    tab.go("people")
    tab.page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth)")
    assert lib.person("By Keys")["confirmed"] == 1 and tab.page.locator(".person img").count() == 5


def test_two_tabs_do_not_undo_each_others_work(lib, address, open_tab):
    one, other = open_tab(address), open_tab(address)
    one.face("a0").click()
    one.submit("Delete")
    other.press("Control+a")
    other.submit("Enter")
    other.shows("Passed over 1 face")
    assert names(lib)["a0"] is None and named(lib, "Ann Lee!") == "a1 a2 a3 a4 a5"
    one.submit("Control+z")
    assert names(lib)["a0"] == "Ann Lee" and named(lib, "Ann Lee!") == "a1 a2 a3 a4 a5"

    for tab in one, other:
        tab.open_group_of("c0")
    one.submit("Enter", "Cy")
    other.press("-")
    other.shows("Not saved. These faces have been decided elsewhere")
    assert named(lib, "Cy!") == "c0 c1 c2 c3 c4 c5"


def test_while_an_update_holds_the_catalogue_decisions_are_saved_and_not_asked_again(lib, tab):
    with closing(sqlite3.connect("lib/catalogue.sqlite", isolation_level=None)) as update:
        update.execute("BEGIN IMMEDIATE")
        tab.open_group_of("c0")
        tab.submit("Enter", "Cy")
        tab.go("groups")
        assert tab.page.locator(".group").count() == 1
        tab.go(f"photos/{digest_of('c0')}")
        tab.shows("Cy confirmed")
        tab.go("suggestions")
        tab.face("b0").click()
        tab.submit("Enter")
        assert len(tab.photos_of()) == 11
        tab.go("people")
    tab.shows("6 photos", ".person:has-text('Cy')")
    assert names(lib)["b0"] == "Bo Berg!"


def test_a_failed_save_is_shown_and_can_be_tried_again(lib, open_tab):
    with served("lib", "--port", port := free_port()) as address:
        tab = open_tab(address)
        tab.face("a0").click()
        with closing(sqlite3.connect("lib/decisions.sqlite", isolation_level=None)) as decisions:
            decisions.execute("CREATE TRIGGER no_room AFTER INSERT ON changes BEGIN SELECT raise(ABORT, 'full'); END")
            tab.press("Enter")
            tab.shows("decisions.sqlite: full", "#failure")
            assert not decisions.execute("SELECT * FROM actions").fetchall()
            decisions.execute("DROP TRIGGER no_room")
    tab.press("Enter")
    tab.shows("Not saved. The app does not answer", "#failure")
    with served("lib", "--port", port) as address:
        tab.page.context.request.get(address)
        tab.submit("Enter")
    assert named(lib, "Ann Lee!") == "a0"


def test_a_new_suggestion_never_moves_a_face_and_the_doubtful_stand_together(lib, tab):
    shutil.copy("later/a7.jpg", "photos")
    tab.page.set_viewport_size({"width": 1600, "height": 900})  # so that the two people stand side by side
    place = tab.face("b0").bounding_box()
    tab.face("a0").click()
    lib.update(**HERE)
    tab.shows("Show 1 more", "footer")
    assert tab.face("b0").bounding_box() == place and tab.face("a0").is_checked()
    tab.click("more", "footer")
    assert "a7" in tab.photos_of()

    with closing(sqlite3.connect("lib/catalogue.sqlite")) as catalogue, catalogue:
        of_photo = "photo = (SELECT id FROM photos WHERE digest = ?)"
        catalogue.execute(f"UPDATE faces SET similarity = 0.4 WHERE similarity AND {of_photo}", [digest_of("b3")])
    tab.page.reload()
    assert "b3" in tab.photos_of(".doubtful") and "b0" not in tab.photos_of(".doubtful")


def test_a_long_group_opens_at_its_top_and_neither_typing_nor_a_jump_shows_the_faces_between(lib, address, open_tab):
    tab = open_tab(address)
    tall = ".grid.large { grid-template-columns: 500px }"  # as if the group had hundreds of faces
    tab.page.route(
        "**/style.css", lambda route: route.fulfill(content_type="text/css", body=route.fetch().text() + tall)
    )
    tab.go("groups/1")
    tab.shows("1 of 6 selected")
    tab.page.keyboard.type("Somebody", delay=40)
    assert tab.page.evaluate("scrollY") == 0
    tab.page.evaluate("scrollTo(0, 1000), requestAnimationFrame(() => scrollTo(0, 9999))")
    tab.shows("2 of 6 selected")
    first, *_, last = tab.photos_of()
    tab.submit("Enter")
    assert named(lib, "Somebody!").split() == sorted([first, last])


def test_what_was_left_out_outlasts_a_look_at_a_photo_and_a_double_click_decides_once(lib, tab):
    tab.open_group_of("c0")
    tab.face("c0").click()
    tab.face("c1").focus()
    tab.submit(".")
    tab.page.go_back()
    tab.shows("5 of 6 selected")
    tab.page.keyboard.type("Cy")
    tab.shows("Enter makes a new person")
    tab.submit("Enter")
    assert (named(lib, "Cy!"), names(lib)["c0"]) == ("c1 c2 c3 c4 c5", None)

    lib.undo()
    tab.go("groups/1")
    button = tab.page.locator("button", has_text="Ignore").bounding_box()
    tab.page.clock.set_fixed_time(0)
    with tab.page.expect_navigation():
        tab.page.mouse.click(button["x"] + 9, button["y"] + 9)
    tab.page.mouse.click(button["x"] + 9, button["y"] + 9)
    assert tab.page.url.endswith("/2") and not tab.page.inner_text("#notice").startswith("Saving")
    assert lib.undo() == "ignoring 6 faces" and len([row for row in lib.people() if row["group"]]) == 2
