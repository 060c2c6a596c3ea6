"""Jobs that write files."""

import os

import pytest
from photo_files import JPEG, zip_of
from support import HERE, cat, files_in, write

from facereduce import BadRecord, FacereduceError, Photos, run
from facereduce.toolkit import ExtendedJob, Location


class Reverses(ExtendedJob):
    input_format = Photos()
    writes_files = True

    def __init__(self, stop_at=None):
        self.seen, self.stop_at = [], stop_at

    def fingerprint_fields(self):
        return {}

    def map(self, id, data):
        if id == self.stop_at:
            raise KeyboardInterrupt
        self.seen.append(id)
        path = self.write_file(id, data[::-1])
        if data.endswith(b"bad"):
            raise BadRecord("after it wrote")
        yield id, path


@pytest.mark.parametrize("remote", [False, True])
def test_files_are_committed_resumed_and_removed_with_their_records(request, tmp_path, remote):
    output = f"{request.getfixturevalue('bucket') if remote else tmp_path}/out"
    for name in "a", "b", "sub/c", "z":
        write(tmp_path / f"in/{name}.jpg", JPEG + name.encode())
    write(tmp_path / "in/bad.jpg", JPEG + b"bad")
    with pytest.raises(KeyboardInterrupt):
        run(Reverses("z.jpg"), tmp_path / "in", output, **HERE, split_size=17_000)
    assert not Location.parse(f"{output}/_SUCCESS").stat()
    result = run(job := Reverses(), tmp_path / "in", output, **HERE)
    assert job.seen == ["z.jpg"] and result.counters["errors"] == 1 and Location.parse(f"{output}/_SUCCESS").stat()
    assert files_in(output) == {f"{name}.jpg": (JPEG + name.encode())[::-1] for name in ("a", "b", "sub/c", "z")}
    (tmp_path / "in/sub/c.jpg").unlink()
    Location.parse(f"{output}/a.jpg").delete()
    run(job := Reverses(), tmp_path / "in", output, **HERE)
    assert job.seen == ["a.jpg"] and sorted(files_in(output)) == ["a.jpg", "b.jpg", "z.jpg"] and len(cat(output)) == 3


def test_a_users_file_or_edit_is_never_replaced(tmp_path):
    source, output = write(tmp_path / "in/a.jpg", JPEG).parent, tmp_path / "out"
    with pytest.raises(FacereduceError, match="both input and output"):
        run(Reverses(), source, source, overwrite=True, **HERE)
    with pytest.raises(FacereduceError, match="accounts for"):
        run(Reverses(), source, write(tmp_path / "mine/a.jpg", "mine").parent, **HERE)
    run(Reverses(), source, output, **HERE)
    write(output / "a.jpg", "retouched")
    write(source / "b.jpg", JPEG)
    run(Reverses(), source, output, **HERE)
    write(source / "a.jpg", JPEG + b"new")
    write(source / "c.jpg", JPEG)
    write(output / "c.jpg", "mine")
    for overwrite in False, True:
        assert run(Reverses(), source, output, overwrite=overwrite, **HERE).spared == [
            f"{output}/a.jpg is left as it is, since it has been edited.",
            f"{output}/c.jpg is left as it is, since facereduce did not write it.",
        ]
        assert files_in(output) == {"a.jpg": b"retouched", "b.jpg": JPEG[::-1], "c.jpg": b"mine"}
    (source / "c.jpg").unlink()
    (output / "a.jpg").unlink()
    assert not run(Reverses(), source, output, **HERE).spared
    assert (output / "a.jpg").read_bytes().startswith(b"wen") and (output / "c.jpg").read_text() == "mine"


@pytest.mark.parametrize("split_size", [None, 100])
def test_ids_cannot_lead_outside_and_those_that_clash_get_files_of_their_own(tmp_path, split_size):
    hostile = ["../up.jpg", "/etc/root.jpg", "_facereduce/run.jpg", "x" * 300 + ".jpg", "door/in.jpg"]
    write(tmp_path / "in/a.zip", zip_of(dict.fromkeys([*hostile, "same.jpg"], JPEG)))
    write(tmp_path / "in/b.zip", zip_of({"same.jpg": JPEG + b"2"}))
    (tmp_path / "deep/out").mkdir(parents=True)
    (tmp_path / "deep/out/door").symlink_to(tmp_path / "in")
    result = run(Reverses(), tmp_path / "in", tmp_path / "deep/out", overwrite=True, split_size=split_size, **HERE)
    assert [error["key"] for error in result.errors()] == ["door/in.jpg"] and os.listdir(tmp_path / "deep") == ["out"]
    files = files_in(tmp_path / "deep/out")
    assert (files["a.zip/same.jpg"], files["b.zip/same.jpg"][:1]) == (JPEG[::-1], b"2") and "same.jpg" not in files
    assert "etc/root.jpg" in files and sorted(os.listdir(tmp_path / "in")) == ["a.zip", "b.zip"]
