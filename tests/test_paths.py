"""A path that is not UTF-8 works in every command."""

import os
import shutil
import subprocess
import sys

from support import SAMPLES, facereduce, write

COMMANDS = """
pack photos -o shards --local
dedup-images photos -o copies --near --local
faces photos -o faces --gallery gallery --keep-embeddings --skip-copies copies --local
match faces --gallery gallery -o named.parquet --local
faces shards -o unnamed --keep-embeddings --local
group unnamed -o groups --export unsorted --local
report faces -o report.html --duplicates copies
index faces -o who --local
search who grace-hopper
find faces gallery/grace-hopper.jpg
export faces faces -o flat.csv --local
export crops faces -o crops --local
export xmp faces -o photos --local
filter photos -o clean --without gallery --local
blur shards -o blurred --same-format --local
blur photos -o public --except gallery --local
forget gallery/eileen-collins.jpg faces named.parquet who crops photos unsorted report.html --yes
wordcount text -o counts.txt --local
dedup text -o lines.parquet --local
index text -o index --local
search index word
stream text -o streamed --mapper 'sh map.sh' --local
run job.py:Own text -o own --local
cat named.parquet faces
cat --about faces
status faces
search who folder:ODD
faces photos/ODD -o ODD --local
report ODD -o ODD.html
"""
EACH_COMMAND = """
import shlex, sys
from facereduce.cli import main
for line in sys.stdin.read().strip().splitlines():
    sys.argv[1:] = shlex.split(line.replace("ODD", "Zo\\udceb"))
    try:
        main()
    except SystemExit as ended:
        assert not ended.code, (line, ended.code)
"""


def test_every_command(models, tmp_path):
    folder, odd = tmp_path / os.fsdecode(b"caf\xe9"), os.fsdecode(b"Zo\xeb")
    for name in "photos", "gallery":
        shutil.copytree(SAMPLES, folder / name)
    write(folder / f"photos/{odd}/{odd}.jpg", (SAMPLES / "grace-hopper.jpg").read_bytes() + b"more")
    write(folder / f"text/{odd}.txt", "word")
    write(folder / "map.sh", "cat")
    write(folder / "job.py", "from facereduce import Job\nclass Own(Job): pass")
    variables = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}  # as under any locale but C
    command = [sys.executable, "-c", EACH_COMMAND]
    done = subprocess.run(command, input=COMMANDS, text=True, cwd=folder, env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Zo\\xeb/Zo\\xeb.jpg\t") == 3 and "Zo\\xeb.txt\t" in done.stdout
    assert (folder / f"photos/{odd}/{odd}.jpg.xmp").exists() and len(list(folder.glob("crops/grace-hopper/Zo*"))) == 1


def test_on_ray_too(tmp_path):
    source = write(tmp_path / os.fsdecode(b"caf\xe9"), "word")
    facereduce("wordcount", source, "-o", tmp_path / "counts.txt")
    assert (tmp_path / "counts.txt").read_text() == "word\t1\n"
