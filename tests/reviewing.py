"""The review app as its own process, and a person at a browser."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from facereduce.toolkit import photo_digest


@contextmanager
def served(library, *options):
    """Gives the address that it prints."""
    command = [sys.executable, "-m", "facereduce", "library", "review", library, "--no-browser", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
            assert "Traceback" not in (said := server.communicate()[1]) and server.returncode == 0, said


def digest_of(photo):
    return photo_digest(Path(f"photos/{photo}.jpg").read_bytes())


class Tab:
    """Any request to another host, script error or dialog is added to `trouble`."""

    def __init__(self, context, address, trouble):
        self.page = page = context.new_page()
        page.set_default_timeout(15_000)
        page.on("request", lambda each: each.url.startswith(("http://127.0.0.1:", "data:")) or trouble.append(each))
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("console", lambda message: "Content Security" not in message.text or trouble.append(message.text))
        page.goto(address)
        self.base = page.url.rpartition("/")[0]
        self._wait_for_paint()

    def _wait_for_paint(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def go(self, path):
        self.page.goto(f"{self.base}/{path}")
        self._wait_for_paint()
        return self.page

    def face(self, photo):
        """The checkbox of the face in an LFW photo."""
        return self.page.locator(f'.face:has(a[href*="{digest_of(photo)}"]) input')

    def photos_of(self, selector=".face"):
        """Those whose faces are shown, in order."""
        photos = {digest_of(path.stem): path.stem for path in Path("photos").glob("*.jpg")}
        links = self.page.locator(f"{selector} a.open").evaluate_all("links => links.map((link) => link.pathname)")
        return [photos[link.rpartition("/")[2]] for link in links]

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def submit(self, key, text=""):
        """Types, and presses a key that leads to a new page."""
        self.page.keyboard.type(text)
        with self.page.expect_navigation():
            self.press(key)
        self._wait_for_paint()

    def click(self, text, within="body"):
        with self.page.expect_navigation():
            self.page.locator(within).locator("a, button", has_text=text).first.click()
        self._wait_for_paint()

    def open_group_of(self, photo):
        for number in 1, 2:
            self.go(f"groups/{number}")
            if self.face(photo).count():
                expect(self.page.locator(".face input").first).to_be_checked()
                return
        raise AssertionError(f"{photo} is in no group")

    def shows(self, text, within="body", seconds=15):
        expect(self.page.locator(within)).to_contain_text(text, use_inner_text=True, timeout=seconds * 1000)

    def has_faces(self, count):
        expect(self.page.locator(".face")).to_have_count(count, timeout=15_000)
