"""Other programs' readers of glTF, run by node. They are found through NODE_PATH, as .ci/run installs them."""

import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

EVERY = 7  # Of the triangles' corners, those that are compared.
VALIDATE = """
Promise.all(process.argv.slice(1).map(
    path => require("gltf-validator").validateBytes(new Uint8Array(require("fs").readFileSync(path)))
)).then(reports => console.log(JSON.stringify(reports.flatMap(report => report.issues.messages))))
"""


def node(package, *arguments):
    if not shutil.which("node") or not Path(os.environ.get("NODE_PATH", "absent"), package).is_dir():
        pytest.skip(f"needs the npm package {package}")
    done = subprocess.run(["node", *arguments], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return json.loads(done.stdout)


def assert_valid(*paths):
    assert [message for message in node("gltf-validator", "-e", VALIDATE, *paths) if message["severity"] < 2] == []


def play(folder, *shots):
    """Each shot's corners (N, 3), in the order of `corners_of`."""
    (folder / "shots.json").write_text(json.dumps([shot | {"every": EVERY} for shot in shots], default=str))
    return map(np.array, node("@pixiv/three-vrm", Path(__file__).with_name("play.mjs"), folder / "shots.json"))


def corners_of(rig):
    """The vertices (N,) that `play` gives, one material after the other."""
    kinds = np.zeros(len(rig.faces)) if rig.materials is None else rig.materials.numpy()
    return np.concatenate([rig.faces.numpy()[kinds == kind].ravel()[::EVERY] for kind in np.unique(kinds)])


def document_of(path):
    data = path.read_bytes()
    return json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])
