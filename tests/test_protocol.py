"""The pipe's encoding, and `nsf serve` as a real process."""

import io
import json
import random
import subprocess
import sys

import numpy as np
import pytest

from blender_nsf.client import Backend, BackendLost
from nsf.core.errors import NsfError
from nsf.protocol.captures import Fit, Inspect, Recording, Simulate
from nsf.protocol.common import Array, DescribeDevice, Status, Surface, Text
from nsf.protocol.encoding import VERSION, Message, ProtocolError, receive, send
from nsf.protocol.motions import LoadMotion

TRIANGLE = Surface(np.eye(3, dtype=np.float32), np.array([[0, 1, 2]], np.int32), None, b"\x89PNG\0")
SAMPLES = (
    Status("Größe \udcff", 0.5, TRIANGLE),
    Fit(Recording("C:\\a b\\ü", "kinect-v2", 1000.0), last=3),
    LoadMotion("walk.bvh", np.zeros((24, 3)), None, {"head": "Kopf"}),
    Simulate("out", [TRIANGLE] * 2, np.zeros((0, 4, 3), np.uint8), 64, 48, 90.0, True, False),
    Array(np.arange(24, dtype=np.float32).reshape(2, 3, 4).T[::2]),
    Array(np.arange(6.0)[::2]),
)


def encoded(message):
    pipe = io.BytesIO()
    send(pipe, message)
    return pipe.getvalue()


def framed(header):
    text = json.dumps(header).encode()
    return len(text).to_bytes(4, "little") + text


@pytest.mark.parametrize("message", SAMPLES)
def test_a_message_arrives_as_it_was_sent(message):
    pipe = io.BytesIO(encoded(message) * 2)
    assert repr(receive(pipe)) == repr(receive(pipe)) == repr(message)


def test_a_repeated_array_travels_once():
    first, second = receive(io.BytesIO(encoded(SAMPLES[3]))).scans
    assert first.faces is second.faces


def test_a_message_cut_anywhere_is_the_end_of_the_pipe():
    data = encoded(SAMPLES[0])
    for length in range(len(data)):
        with pytest.raises(EOFError):
            receive(io.BytesIO(data[:length]))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"version": 999}, "version 999"),
        ({"arrays": [["|O", [1]]]}, "unknown type"),
        ({"arrays": [["<f4", [1 << 20, 1 << 20]]]}, "larger than"),
        ({"message": ["Popen", {}]}, "malformed"),
        ({"message": ["Failure", {"cause": 3}]}, "int in place of str"),
        ({"message": ["Fit", {"recording": ["Text", {"lines": []}]}]}, "Text is no Recording"),
    ],
)
def test_a_wrong_header_is_refused_with_its_cause(header, cause):
    with pytest.raises(ProtocolError, match=cause):
        receive(io.BytesIO(framed({"version": VERSION, "arrays": []} | header)))


def mutated(value, chance):
    if chance.random() < 0.04:
        return chance.choice([None, True, -1, 7, 10**400, 1.5, float("nan"), "", "Request", "<f4", [], [[]], {}])
    if isinstance(value, dict):
        return {key: mutated(item, chance) for key, item in value.items() if chance.random() > 0.01}
    return [mutated(item, chance) for item in value] if isinstance(value, list) else value


def test_damaged_input_gives_a_message_or_one_of_two_errors():
    chance, outcomes = random.Random(0), set()
    for _ in range(4000):
        data = bytearray(encoded(chance.choice(SAMPLES)))
        end = 4 + int.from_bytes(data[:4], "little")
        if chance.random() < 0.7:
            data[:end] = framed(mutated(json.loads(data[4:end]), chance))
        else:
            data[chance.randrange(end)] = chance.randrange(256)
        try:
            outcomes.add(isinstance(receive(io.BytesIO(data)), Message))
        except (ProtocolError, EOFError) as error:
            outcomes.add(type(error))
    assert outcomes == {True, ProtocolError, EOFError}


def test_the_messages_load_without_torch():
    script = "import sys, blender_nsf.session, blender_nsf.environment; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=__file__.rpartition("tests")[0])


def test_the_server_outlives_bad_requests_and_prints_but_not_its_pipe():
    noisy = "import os, sys, nsf.cli, nsf.core.devices as d; d.describe_device = lambda _: str(os.write(1, b'noise'))"
    backend = Backend([sys.executable, "-c", f"{noisy}; nsf.cli.main()"])
    with pytest.raises(NsfError, match="nowhere: does not exist"):
        backend.ask(Inspect(Recording("nowhere")))
    with pytest.raises(NsfError, match="Text is not a request"):
        backend.ask(Text([]))
    assert backend.ask(DescribeDevice("cpu")).lines == ["5"]
    backend.process.stdin.close()
    assert backend.process.wait(10) == 0


def test_typing_at_the_server_gets_one_line():
    result = subprocess.run([sys.executable, "-m", "nsf", "serve"], input=b"hello\n", capture_output=True)
    assert result.returncode == 1 and result.stderr.count(b"\n") == 1


@pytest.mark.parametrize(
    ("script", "cause"),
    [("print('Welcome to the cluster')", "does not fit this add-on"), ("raise SystemExit('no licence')", "no licence")],
)
def test_a_command_that_is_no_backend_is_explained(script, cause):
    with pytest.raises(BackendLost, match=cause):
        Backend([sys.executable, "-c", f"import sys; sys.stdin.buffer.read(4); {script}"]).ask(SAMPLES[1])
