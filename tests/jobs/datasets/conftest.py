import pytest
from support import write


@pytest.fixture
def photos(shared, models, tmp_path, monkeypatch):
    """By key, three of each of three people. `optout/` has Ann, and `later/` Bo."""
    monkeypatch.chdir(tmp_path)
    people = {"a": "Silvio_Berlusconi", "b": "Tony_Blair", "c": "Hugo_Chavez"}
    paths = {letter: sorted((shared / "data/lfw/photos" / name).iterdir()) for letter, name in people.items()}
    write("optout/Ann Lee.jpg", paths["a"][0].read_bytes())
    write("later/Bo Berg.jpg", paths["b"][0].read_bytes())
    return {f"{letter}{number}": paths[letter][number].read_bytes() for number in (1, 2, 3) for letter in people}
