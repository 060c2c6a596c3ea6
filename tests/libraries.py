"""What the tests of a library share."""

from pathlib import Path

MIDDLE = 125, 125  # of an LFW photo


def middle_face(row):
    return next(face for face in row["faces"] if face["box"][0] < row["width"] / 2 < face["box"][2])


def names(lib):
    """Of the face in the middle of each photo, with `!` if it is confirmed."""
    faces = {row["image_id"].removesuffix(".jpg"): middle_face(row) for row in lib.rows() if row["faces"]}
    return {id: face["name"] and face["name"] + "!" * face["confirmed"] for id, face in faces.items()}


def named(lib, name):
    return " ".join(sorted(id for id, each in names(lib).items() if each == name))


def group_of(lib, photo):
    groups = (row["group"] for row in lib.people() if row["group"])
    return next(
        (each for each in groups if f"{photo}.jpg" in (row["image_id"] for row in lib.photos(group=each))), None
    )


def retag(path):
    """Another content with the same pixels."""
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[:2] + b"\xff\xfe\x00\x06note" + data[2:])


def files_holding(folder, data):
    return [path for path in Path(folder).rglob("*") if path.is_file() and data in path.read_bytes()]
