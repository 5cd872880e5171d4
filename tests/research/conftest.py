import os
import socket
import sys

import pytest
import torch

from nsf.body.model import built_in_body
from nsf.capture.reading import open_capture
from nsf.fit import Preset, Stages, scan_capture
from nsf.scan import ScanSettings
from nsf.simulate.sample import write_sample_capture


@pytest.fixture(scope="session")
def tiny_captures(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("tiny") / name for name in ("first", "second")]
    for folder, frames in zip(folders, (4, 2), strict=True):
        write_sample_capture(folder, frames=frames, width=320, height=288, room=False)
    return folders


@pytest.fixture(scope="session")
def coarse():
    return Preset(ScanSettings(256, 50_000, False), 10, 4, 256)


@pytest.fixture(scope="session")
def tiny_scan(tiny_captures, coarse):
    with torch.no_grad():
        return scan_capture(open_capture(tiny_captures[0]), built_in_body(), coarse, Stages())


@pytest.fixture(scope="module")
def torchrun():
    """The start of a command that runs as two processes, and the environment that keeps them on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}
    environment |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    return [sys.executable, "-m", "torch.distributed.run", *options], environment
