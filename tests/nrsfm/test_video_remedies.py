"""Refusals name their cause, and doing what they say works."""

import os
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nrsfm.video_scenes import POSITIONS, dome
from nsf.cli import main
from nsf.core import devices
from nsf.core.errors import NsfError
from nsf.core.notes import collected_notes
from nsf.core.progress import SILENT
from nsf.nrsfm import paper, presets
from nsf.nrsfm.fit import load_tracks, reconstruct_video
from nsf.nrsfm.sample import Film, swung
from nsf.nrsfm.settings import PaperSettings
from nsf.nrsfm.tracks import Tracks
from nsf.nrsfm.video import Video
from nsf.protocol.videos import ReconstructVideo
from nsf.server.videos import reconstruct

FILM = Film(swung(dome(40) / 100, 20, 12), width=160, distance=30)
BOX = "40 25 80 70"


def encode(path, images, codec="libx264", stamps=None, **options):
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, 24, height=images[0].shape[0], width=images[0].shape[1])
        for image, stamp in zip(images, stamps or range(len(images)), strict=True):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = stamp
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def cut(path, share):
    os.truncate(path, int(share * path.stat().st_size))
    return path


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    FILM.write(path := tmp_path_factory.mktemp("film") / "whole.mp4")
    return list(Video(path))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mov", "mpeg4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", "libx264", {}),
        ("a.avi", "mpeg4", {}),
    ],
)
def test_a_truncated_video_is_named_and_what_is_there_can_be_used(images, tmp_path, name, codec, options):
    path = encode(tmp_path / name, images, codec, **options)
    with collected_notes() as notes:
        assert len(list(Video(path))) == 40
        with pytest.raises(NsfError, match=r"is truncated: the file ends after \d\d ") as refusal:
            Video(cut(path, 0.8), range(3, 99))
        first, last = map(int, refusal.value.options[0].value.split("-"))
        assert first == 3 and 15 < last < 39 and len(list(Video(path, range(first, last + 1)))) == last - 2
    assert not notes


def test_a_whole_video_is_not_called_truncated_whatever_it_states(images, tmp_path):
    paused = encode(tmp_path / "paused.mkv", images, stamps=[*range(20), *range(60, 80)])
    trailed = encode(tmp_path / "trailed.mp4", images)
    trailed.write_bytes(trailed.read_bytes() + b"what a phone appends")
    with collected_notes() as notes:
        assert len(list(Video(paused))) == len(list(Video(trailed))) == 40 and not notes
        assert len(list(Video(encode(tmp_path / "trimmed.mp4", images, stamps=range(-8, 32))))) == 32
    assert notes == ["Only 32 frames of trimmed.mp4 can be played. It was trimmed, or is damaged."]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems keep names in Unicode.")
def test_a_name_that_is_not_utf8_opens(images, tmp_path):
    path = encode(tmp_path / "a.mp4", images).rename(tmp_path / os.fsdecode(b"caf\xe9.mp4"))
    assert len(list(Video(path))) == 40


@pytest.mark.parametrize(
    "line",
    [
        f"cut.mp4 --box {BOX} --preset rigid",
        f"whole.mp4 --box {BOX} --preset rigid --frames 50-60",
        f"whole.mp4 --box {BOX} --preset rigid --frames 2-25 --reference 30",
        "tracks.npz --preset rigid --frames 50-60",
        "tracks.npz --preset rigid --frames 5-30 --reference 2",
        "tracks.npz --preset rigid --fps 0",
        "tracks.npz --steps 5",
        "by_point.npy --preset rigid",
    ],
)
def test_the_option_that_a_refusal_names_works_when_typed_back(images, tmp_path, monkeypatch, capsys, line):
    monkeypatch.chdir(tmp_path)
    np.savez("tracks.npz", tracks=POSITIONS)
    np.save("by_point.npy", POSITIONS.swapaxes(0, 1))
    if "mp4" in line:
        cut(encode(Path(line.split()[0]), images, movflags="faststart"), 0.85 if "cut" in line else 1)
    command = ["nrsfm", *line.split(), "-o", "out.npz"]
    assert main(command) == 1
    message = capsys.readouterr().err.strip().rstrip(".")
    assert main([*command, *message[message.index("--") :].partition(" or ")[0].split()]) == 0
    assert np.isfinite(np.load("out.npz")["vertices"]).all()


def test_a_long_video_is_not_shortened_in_silence(tmp_path):
    path = encode(tmp_path / "long.avi", [np.zeros((16, 16, 3), np.uint8)] * 5100, "mpeg4")
    with pytest.raises(NsfError, match=r"past the limit .* --frames 10-5009"):
        reconstruct(ReconstructVideo(str(path), first=10), SILENT)
    assert len(Video(path, range(10, 5010)).frames) == 5000


def test_the_cpu_takes_over_from_a_card_that_fails(monkeypatch):
    tracks, settings, train = load_tracks(Tracks(POSITIONS)), PaperSettings(steps=5), paper.train
    wanted = reconstruct_video(tracks, preset="paper", paper=settings, device="cpu")

    def short_of_memory(*arguments, progress):
        if arguments[-1].type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return train(*arguments, progress)

    monkeypatch.setattr(devices, "choose_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(paper, "train", short_of_memory)
    with collected_notes() as notes:
        mesh = reconstruct_video(tracks, preset="paper", paper=settings)
    assert notes == ["The graphics card ran out of memory. The CPU does the work instead."]
    np.testing.assert_allclose(mesh.vertices(), wanted.vertices(), atol=1e-3)


def test_no_tensor_of_the_paper_preset_grows_with_the_points_asked_for(monkeypatch):
    sizes = []

    class Measuring(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    monkeypatch.setattr(presets, "MOST_TRAINED", 2000)
    with Measuring(), collected_notes() as notes:
        mesh = reconstruct_video(Tracks(POSITIONS), preset="paper", paper=PaperSettings(steps=2, points=10**6))
    assert 2000 < max(sizes) <= 3 * 2000 and len(mesh.mean) == 120 and "trained on 45 of the points" in notes[0]
