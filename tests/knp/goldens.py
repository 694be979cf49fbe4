"""What KNP's own CPU backend did with our networks."""

import hashlib
import json

from tests.stored import FIXTURES

_FILES = json.loads((FIXTURES / "knp" / "manifest.json").read_bytes())["files"]
GOLDENS = [name.removesuffix(".json") for name in _FILES]


def golden(name):
    data = (FIXTURES / "knp" / f"{name}.json").read_bytes()
    # Git may have rewritten the line ends.
    digest = hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
    assert digest == _FILES[f"{name}.json"]["sha256"], f"knp/{name}.json does not match its manifest"
    return json.loads(data)
