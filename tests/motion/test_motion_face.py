"""Live Link Face takes."""

import numpy as np
import pytest

from motion.acting import JOINTS, performance, skeleton_in
from nsf.body.face import ARKIT
from nsf.core.errors import NsfError
from nsf.core.notes import collected_notes
from nsf.motion.live_link import with_face
from nsf.motion.loading import load_motion

ANGLES = [f"{part}{angle}" for part in ("Head", "LeftEye", "RightEye") for angle in ("Yaw", "Pitch", "Roll")]
NAMES = [name[0].upper() + name[1:] for name in ARKIT]
WEIGHTS = np.linspace(0.1, 1, 90)[:, None] * np.random.default_rng(0).random(52)


def timecode(frame, rate=60):
    seconds, part = divmod(frame, rate)
    return f"{seconds // 3600 % 24:02.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:02.0f}:{part:06.3f}"


def take(stamps=None, weights=WEIGHTS, angles=(0,) * 9):
    stamps = stamps or [timecode(3_000_020.867 + frame) for frame in range(len(weights))]
    rows = [[stamp, "61", *map("{:.6f}".format, (*row, *angles))] for stamp, row in zip(stamps, weights, strict=True)]
    return [["Timecode", "BlendShapeCount", *NAMES, *ANGLES], *rows]


def text_of(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


@pytest.fixture
def load(tmp_path):
    def through_a_file(text, **options):
        (tmp_path / "take.csv").write_bytes(text.encode())
        return load_motion(tmp_path / "take.csv", JOINTS, **options)

    return through_a_file


ROWS = take()
LOST = [[row[0], "0"] if index in (7, 8, 30) else row for index, row in enumerate(ROWS)]
SAVED = {
    "as the app writes it": text_of(ROWS),
    "on Windows": "\ufeff" + text_of(ROWS, end="\r\n"),
    "a German spreadsheet": text_of(ROWS, ";").replace(".", ","),
    "tabs, a title and empty rows": "Take 3\n\n" + text_of(ROWS, "\t", "\n\t\t\n"),
    "quoted": text_of([[f'"{cell}"' for cell in row] for row in ROWS], ", "),
    "other columns first": text_of([row[::-1] for row in ROWS]),
    "Apple's names": text_of([["timecode", "n", *ARKIT, *ANGLES], *ROWS[1:]]).replace("BlinkLeft", "Blink_L"),
    "dropped frames": text_of(row for index, row in enumerate(ROWS) if index not in (7, 8, 30, 41)),
    "the face lost": text_of(LOST),
    "over midnight": text_of(take([timecode(86_400 * 60 - 40 + frame) for frame in range(90)])),
    "subframes of 30": text_of(take([timecode(frame / 2, 30) for frame in range(90)])),
    "whole frames of 30": text_of(take([timecode(frame // 2, 30)[:-4] for frame in range(90)])),
    "drop-frame": text_of(
        take([f"00:00:59;{n + 20}" for n in range(40)] + [f"00:01:00;{n + 4:02}" for n in range(50)])
    ),
    "seconds": text_of(take([f"{frame / 60:.4f}" for frame in range(90)])),
    "no timecodes": text_of(row[2:] for row in ROWS),
}


@pytest.mark.parametrize("saved", SAVED)
def test_a_take_as_people_save_it(load, saved):
    motion = load(SAVED[saved])
    assert motion.fps == 60 and motion.face is None
    np.testing.assert_allclose(motion.expressions, WEIGHTS, atol=2e-3)


def test_alone_it_plays_on_a_body_at_ease_whose_head_turns(load):
    motion = load(text_of(take(angles=(0.5, 0.2, 0, *[0] * 6))), fps=30)
    world = skeleton_in(motion.poses, motion.translations)
    assert len(world) == 45 and world[:, 20:22, 1, 3].max() < 1.1
    np.testing.assert_allclose(world[:, 7, :3, 3], np.tile(JOINTS[7], (45, 1)), atol=0.04)
    np.testing.assert_allclose(world[0, 15, :3, 2], (-np.sin(0.5) * np.cos(0.2), np.sin(0.2), 0.86), atol=1e-3)


def test_the_eyes_angles_serve_where_there_are_no_look_weights(load):
    weights = load(text_of(take(weights=0 * WEIGHTS, angles=(0, 0, 0, *(0.305, 0.61, 0) * 2)))).expressions[0]
    looks = {name: round(float(weight), 1) for name, weight in zip(ARKIT, weights, strict=True) if weight}
    assert looks == {"eyeLookDownLeft": 1, "eyeLookOutLeft": 0.5, "eyeLookDownRight": 1, "eyeLookInRight": 0.5}


def test_a_take_is_laid_over_a_body(tmp_path):
    (tmp_path / "take.csv").write_text(text_of(take(angles=(0.5, *[0] * 8))))
    body = performance(3, 30)
    with collected_notes() as notes:
        motion = with_face(body, tmp_path / "take.csv", start=1)
    np.testing.assert_allclose(motion.expressions, WEIGHTS[(2 * np.arange(-30, 60)).clip(0, 89)], atol=1e-4)
    np.testing.assert_allclose(motion.poses[:, [12, 15], 1].sum(1), -0.5, atol=1e-4)
    assert np.array_equal(motion.poses[:, 16:], body.poses[:, 16:]) and motion.fingers is body.fingers
    assert motion.face is None and "2.5 s" in notes[0] and "held" in notes[0]
    assert len(with_face(body.at(np.zeros(1)), tmp_path / "take.csv").poses) == 45


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of(ROWS[:1]), "no frames"),
        (text_of([ROWS[0], *(["00:00:00:01", "0"],) * 3]), "No face was tracked"),
        (text_of(take(weights=100 * WEIGHTS)), "Line 2 has .* where a weight from 0 to 1"),
        (text_of([*ROWS[:5], ["soon", *ROWS[5][1:]]]), "Line 6 has 'soon' where a timecode"),
        (text_of([*ROWS, *ROWS[1:]]), "Line 92 jumps"),
        (text_of(ROWS).replace(".", ","), "Line 2 has more values"),
        (text_of(ROWS).replace("JawLeft", "JawOpen"), "Two of its columns"),
        ("x,y\n1,2\n", "another kind"),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_a_damaged_take_gets_one_line(load, text, message):
    with pytest.raises(NsfError, match=rf"take\.csv: .*{message}"):
        load(text)


@pytest.mark.filterwarnings("error")
def test_fuzzed_takes_load_or_get_one_line(load):
    random, loaded = np.random.default_rng(0), 0
    strays = ["", "nan", "-inf", "1e40", '"', "\0", "\n", "99:99:99:999", "0", "-3", "JawOpen", "0.00001", "\r"]
    for _ in range(150):
        rows = [list(row) for row in ROWS[: random.integers(2, 6)]]
        for _ in range(random.integers(1, 4)):
            rows[random.integers(len(rows))][random.choice([0, 1, 5, 54, 62])] = random.choice(strays)
        try:
            motion = load(text_of(rows))
        except NsfError as error:
            assert "\n" not in str(error)
        else:
            loaded += 1
            assert np.isfinite(motion.poses).all() and 0 <= motion.expressions.min() <= motion.expressions.max() <= 1
    assert 0 < loaded < 150
