import gc
import os
from dataclasses import replace

import cloudpickle
import pytest
from filelock import FileLock

IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
if IS_WORKER:  # Each worker has one core, and so have the programs that it starts.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does: tests share the cores with subprocesses.


def pytest_collection_finish():
    gc.freeze()  # Or each full collection searches the million objects that the libraries have loaded.


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, build)` is what `build(empty folder)` returns. One worker builds it, and all get a copy."""
    root = tmp_path_factory.getbasetemp().parent if IS_WORKER else tmp_path_factory.getbasetemp()

    def shared(name, build):
        kept = root / f"{name}.pickle"
        with FileLock(root / f"{name}.lock"):
            if not kept.exists():
                kept.write_bytes(cloudpickle.dumps(build(tmp_path_factory.mktemp(name))))
        return cloudpickle.loads(kept.read_bytes())

    return shared


@pytest.fixture(scope="session")
def sample_capture(once):
    from nsf.simulate.sample import write_sample_capture

    return once("sample", lambda folder: write_sample_capture(folder / "capture", 40, 320, 288).parent)


@pytest.fixture(scope="session")
def avatar_file(once, sample_capture):
    from nsf.fit import fit_avatar

    path = sample_capture.with_name("avatar.nsf")
    once("avatar", lambda _: fit_avatar(sample_capture, preset="draft").save(path))
    return path


@pytest.fixture(scope="session")
def tiny_captures(once):
    from nsf.simulate.sample import write_sample_capture

    def build(folder):
        counts = {"first": 4, "second": 2}
        return [write_sample_capture(folder / name, counts[name], 320, 288, room=False).parent for name in counts]

    return once("tiny", build)


@pytest.fixture(scope="session")
def coarse():
    from nsf.field.settings import FieldSettings
    from nsf.fusion.settings import FusionSettings
    from nsf.pipeline.presets import Preset
    from nsf.texture.settings import TextureSettings

    fusion, texture = FusionSettings(resolution=256, points=50_000), TextureSettings(size=256, shots=4)
    return Preset(fusion=fusion, learning=FieldSettings(steps=10), texture=texture, thorough=False)


@pytest.fixture(scope="session")
def tiny_fused(once, tiny_captures, coarse):
    import torch

    from nsf.body.model import built_in_body
    from nsf.capture.reading import open_capture
    from nsf.pipeline.stages import Stages
    from nsf.pipeline.surface import fuse_capture

    with torch.no_grad():
        return once("fused", lambda _: fuse_capture(open_capture(tiny_captures[0]), built_in_body(), coarse, Stages()))


@pytest.fixture(scope="session")
def paper_avatar(once, tiny_captures, tiny_fused, coarse):
    import torch

    from nsf.capture.reading import open_capture
    from nsf.pipeline.finish import finish
    from nsf.pipeline.learning import learn, plan_run
    from nsf.pipeline.stages import Stages

    settings = replace(coarse, fusion=replace(coarse.fusion, resolution=128), paper=True)

    def build(_):
        learned = learn(plan_run(settings, torch.device("cpu"), 200), {0: tiny_fused}, settings)[0]
        return finish(learned, open_capture(tiny_captures[0]), settings, Stages())

    with torch.no_grad():
        return once("paper", build)
