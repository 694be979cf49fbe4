"""A test double for a KNP build. Its altai_infer is a shell script, and each library is a piece of one."""

import shlex

LIBRARIES = {"cpu": "libknp-cpu-single-threaded-backend.so", "cuda": "libknp-altai-cuda-backend.so"}
PROGRAM = r"""#!/bin/sh
count=$3 prefix=$6
echo "${prefix#*/out/}" >> "$(dirname "$0")/calls"
counts() { printf "$1" > "${prefix}_counts.bin"; }
classes() { printf "$1" > "${prefix}_classes.csv"; }
second_run() { case $prefix in */repeat/*) true;; *) false;; esac; }
counts abcdefgh
echo "the last words of $(basename "$prefix")"
. "$5"
"""


class FakeBuild:
    def __init__(self, folder, cpu="", cuda=""):
        self.build, self.data, self.model, self.out = (folder / n for n in ("build", "data", "model", "out"))
        self.bin = self.build / "bin"
        self.bin.mkdir(parents=True)
        self.data.mkdir()
        (self.data / "val_images.bin").write_bytes(b"images")
        self.model.write_bytes(b"model")
        (self.bin / "altai_infer").write_text(PROGRAM)
        (self.bin / "altai_infer").chmod(0o755)
        for name, script in (("cpu", cpu), ("cuda", cuda)):
            (self.bin / LIBRARIES[name]).write_text(f"# {name}\n{script}\n")

    def command(self, options=""):
        paths = [self.model, self.out, "--data", self.data, "--build", self.build]
        return ["knp", *map(str, paths), *shlex.split(options)]

    def calls(self):
        record = self.bin / "calls"
        return record.read_text().splitlines() if record.exists() else []
