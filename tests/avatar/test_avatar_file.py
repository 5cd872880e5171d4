import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import nsf
from nsf.cli import main
from nsf.core.errors import explain
from nsf.core.files import replacing

VERSION_1 = Path(__file__).with_name("version1.nsf")


def test_saving_and_loading_lose_nothing(avatar_file, tmp_path):
    first = nsf.Avatar.load(avatar_file)
    first.save(tmp_path / "ünï cödé.nsf")
    second = nsf.Avatar.load(tmp_path / "ünï cödé.nsf")
    assert second.report == first.report and np.array_equal(second.performance.poses, first.performance.poses)
    for name in ("vertices", "faces", "weights", "keys", "uv", "texture"):
        torch.testing.assert_close(getattr(second.rig(), name), getattr(first.rig(), name), atol=1e-6, rtol=0)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_file_of_each_version_poses_as_it_did_and_again_after_saving(version, tmp_path):
    path = VERSION_1.with_stem(f"version{version}")
    nsf.Avatar.load(path).save(tmp_path / "again.nsf")
    avatar, then = nsf.Avatar.load(tmp_path / "again.nsf"), np.load(path.with_suffix(".npy"))
    frames = nsf.animate(avatar.rig(), avatar.performance)
    np.testing.assert_allclose(frames.vertices[::3, ::50], then, atol=2e-5)
    assert frames.texture.std() > 10 and len(avatar.rig("body").vertices) == 6890


def test_a_newer_file_says_so(tmp_path):
    with safe_open(VERSION_1, "pt") as file:
        facts = json.loads(file.metadata()["nsf"])
    save_file(load_file(VERSION_1), tmp_path / "new.nsf", {"nsf": json.dumps(facts | {"version": 999})})
    with pytest.raises(nsf.NsfError, match="newer"):
        nsf.Avatar.load(tmp_path / "new.nsf")


@pytest.mark.parametrize("keep", [0, 5, 4000, -1])
def test_a_file_cut_short_gets_one_line(tmp_path, capsys, keep):
    (tmp_path / "cut.nsf").write_bytes(VERSION_1.read_bytes()[:keep])
    assert main(["export", str(tmp_path / "cut.nsf"), "-o", str(tmp_path / "me.glb")]) == 1
    assert capsys.readouterr().err.count("\n") == 1 and not (tmp_path / "me.glb").exists()


def test_a_damaged_file_loads_whole_or_is_refused(tmp_path):
    chance, whole, refused = random.Random(0), VERSION_1.read_bytes(), 0
    header = 8 + int.from_bytes(whole[:8], "little")
    for attempt in range(40):
        damaged = bytearray(whole)
        start = chance.randrange(header if attempt % 2 else len(whole) - 64)
        damaged[start : start + 2] = chance.randbytes(2) if attempt % 4 else b"\xff\xff"
        (tmp_path / "damaged.nsf").write_bytes(damaged)
        try:
            assert nsf.Avatar.load(tmp_path / "damaged.nsf").report.lines()
        except nsf.NsfError:
            refused += 1
    assert refused >= 15


def test_an_unwritable_output_is_found_before_the_capture_is_read(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["fit", str(tmp_path / "missing"), "-o", str(tmp_path / "file/me.nsf")]) == 1
    assert "cannot be written" in capsys.readouterr().err


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "me.nsf").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and signals")
@pytest.mark.parametrize("fault", ["resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))", "os.kill(os.getpid(), 9)"])
def test_a_full_disk_or_a_kill_while_saving_leaves_the_old_file(tmp_path, fault):
    (path := tmp_path / "me.nsf").write_text("earlier")
    code = f"""import os, pathlib, resource, sys, nsf.core.files as files
with files.replacing(pathlib.Path(sys.argv[1])) as file: file.write(b"half"); {fault}; file.write(bytes(99999))"""
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=False)
    assert result.returncode == -9 or "cannot be written" in result.stderr
    assert path.read_text() == "earlier"


def test_running_out_of_memory_is_explained():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**58, dtype=torch.uint8)
    assert "memory" in str(explain(caught.value)) and "--device cpu" in str(explain(torch.OutOfMemoryError()))
    assert explain(ZeroDivisionError()) is None
