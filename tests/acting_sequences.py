"""Seeded sequences of `faces`, corrections, exports, `blur` and `forget`, with the user's own files strewn about.

Some commands are killed part of the way. No file of the user's ever changes, and no forgotten name returns.
"""

import io
import shutil
from contextlib import chdir, redirect_stdout, suppress
from functools import partial
from pathlib import Path

from PIL import Image
from sequences import Killed, photo, stopping
from support import HERE, cat, write

from facereduce import run
from facereduce.cluster.core.errors import InputLost
from facereduce.jobs.export.blur import Blur
from facereduce.jobs.export.crops import ExportCrops
from facereduce.jobs.export.xmp import ExportXmp
from facereduce.jobs.faces import Faces
from facereduce.jobs.forget.command import forget
from facereduce.models.images import xmp

STEPS = 7
PEOPLE = "Eileen", "Grace"  # photos with even numbers, and with odd ones
NUMBERS = 2, 3, 6, 8, 9, 10, 11, 12, 13  # not those on the disk, whose new twin would be taken for a move
OUTPUTS = "faces", "crops", "photos"
RATED = '<rdf:RDF xmlns:rdf="{rdf}"><rdf:Description xmlns:xmp="{xmp}" xmp:Rating="5"/></rdf:RDF>'


def with_comment(data, comment):
    """An edit of tags, which leaves the pixels."""
    return data[:2] + b"\xff\xfe\x00\x0a" + comment.to_bytes(8) + data[2:]


class Archivist:
    def __init__(self, chance):
        self.chance, self.numbers = chance, {}  # which picture each path has
        self.own, self.rated, self.corrected, self.forgotten = {}, set(), set(), set()
        self.was_told_of_disk = False
        for number, name in enumerate(PEOPLE):
            for gallery in "gallery", "consented":
                write(f"{gallery}/{name}/a.jpg", photo(number))
        for folder in "photos", "photos", "photos/disk", "photos/disk":
            self.put(Path(folder, f"always{len(self.numbers)}.jpg"), 2 + len(self.numbers))
        for command in self.faces, self.crops, self.sidecars, self.blur:
            command()

    def put(self, path, number):
        self.numbers[write(path, photo(number))] = number

    def some_path(self):
        return Path("photos", f"{self.chance.randrange(4)}.jpg")

    def some_photo(self):
        return self.chance.choice(sorted(path for path in self.numbers if path.exists()))

    def add_or_replace(self):
        self.put(self.some_path(), self.chance.choice(NUMBERS))

    def rename(self):
        if (old := self.some_photo()).stem.isdigit():
            self.numbers[old.rename(self.some_path())] = self.numbers.pop(old)

    def edit_tags(self):
        write(path := self.some_photo(), with_comment(path.read_bytes(), self.chance.getrandbits(30)))

    def mount_or_unmount(self):
        if not Path("away").exists():
            Path("photos/disk").rename("away")
            return
        Path("away").rename("photos/disk")
        if self.was_told_of_disk:
            self.forget()

    def correct(self):
        self.corrected.add(self.numbers[path := self.some_photo()])
        file, point = Path("gallery/corrections.csv"), 45 + len(self.corrected) / 10
        lines = file.read_text() if file.exists() else "image_id,x,y,name\n"
        write(file, f"{lines}{path.relative_to('photos')},{point},{45 + self.chance.random():.3f},Corrected\n")
        self.faces()

    def strew(self):
        """A photo of the user's where an export may write, or a change to what one wrote."""
        written = sorted(path for folder in ("public", "crops") for path in Path(folder).rglob("*.jpg"))
        path = self.chance.choice([*written, Path("public", self.some_path().name), Path("crops/Grace/mine.jpg")])
        self.own[path] = with_comment(photo(1), self.chance.getrandbits(30))
        write(path, self.own[path])

    def rate(self):
        if not (path := Path(f"{self.some_photo()}.xmp")).exists():
            self.rated.add(write(path, RATED.format(**xmp.NAMESPACES)))

    def withdraw(self):
        shutil.rmtree("consented/Grace", ignore_errors=True)

    def faces(self, **options):
        again = partial(run, Faces("gallery", keep_embeddings=True, device="cpu"), "photos", "faces", **HERE)
        try:
            again(**options)
        except InputLost:
            again(overwrite=True)
        for row in cat("faces"):
            name, number = row["faces"][0]["name"], self.numbers[Path("photos", row["image_id"])]
            assert name in (
                "Corrected" if number in self.corrected else PEOPLE[number % 2],
                *[None] * bool(self.forgotten),
            )

    def crops(self, **options):
        before = set(Path("crops").rglob("always[23]*"))
        run(ExportCrops("faces"), "faces", "crops", **HERE | options)
        assert not Path("away").exists() or self.corrected or before <= set(Path("crops").rglob("*"))

    def sidecars(self, **options):
        run(ExportXmp("faces"), "faces", "photos", **HERE | options)

    def blur(self, **options):
        before = set(Path("public/disk").glob("always2.jpg")) - self.own.keys()  # who never withdraws
        result = run(Blur(except_gallery="consented", device="cpu"), "photos", "public", overwrite=True, **HERE)
        assert all(path.suffix == ".jpg" for path in Path("public").rglob("*") if path.is_file())
        assert all(path.exists() for path in before)
        for row in result.rows():
            number, copy = self.numbers[Path("photos", row["image_id"])], Path("public", row["image_id"])
            if not Path("consented", PEOPLE[number % 2]).exists() and copy.exists() and copy not in self.own:
                assert (
                    not row["clear"] and Image.open(copy).tobytes() != Image.open(io.BytesIO(photo(number))).tobytes()
                )

    def forget(self, **options):
        with redirect_stdout(said := io.StringIO()):
            forget("gallery/Grace", list(OUTPUTS), yes=True)
        self.was_told_of_disk = "photos/disk, which cannot be reached" in said.getvalue()
        self.forgotten.add("Grace")

    def check(self):
        aside = {path.read_bytes() for path in Path("_public.work/moved-out").rglob("*.jpg")}
        for path, data in list(self.own.items()):
            if not (path.exists() and path.read_bytes() == data):
                assert path.parts[0] == "public" and data in aside, path
                del self.own[path]
        for path in filter(Path.exists, self.rated):
            assert xmp.text(xmp.Xmp(path.read_bytes()).root, "xmp:Rating") == "5"
        for name in self.forgotten:
            assert not [path for path in Path("photos").rglob("*.xmp") if name in path.read_text()]
            assert set(Path("crops", name).glob("*")) <= self.own.keys() and name not in repr(cat("faces"))


def check(folder, chance):
    with chdir(folder):
        user = Archivist(chance)
        changes = [user.add_or_replace, user.rename, user.edit_tags, user.mount_or_unmount, user.correct]
        changes += [user.strew, user.strew, user.rate, user.withdraw]
        for _ in range(STEPS):
            for change in chance.choices(changes, k=chance.randrange(4)):
                change()
            commands = [user.faces, user.crops, user.sidecars, user.blur, user.forget]
            for command in [user.faces, chance.choice(commands[1:])][chance.randrange(2) :]:
                if chance.random() < 0.3:
                    with suppress(Killed), stopping(chance.randrange(1, 80), Killed):
                        command()
                command(overwrite=chance.random() < 0.3)
                user.check()
