import os

import pytest

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command does: tests share the cores with subprocesses.


@pytest.fixture(scope="session")
def sample_capture(tmp_path_factory):
    from nsf.simulate.sample import write_sample_capture

    folder = tmp_path_factory.mktemp("sample") / "capture"
    write_sample_capture(folder, frames=40, width=320, height=288)
    return folder


@pytest.fixture(scope="session")
def avatar_file(sample_capture):
    from nsf.fit import fit_avatar

    path = sample_capture.with_name("avatar.nsf")
    fit_avatar(sample_capture, preset="draft").save(path)
    return path
