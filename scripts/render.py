"""Render an avatar to a video or to pictures, with no window.

blender -b -P scripts/render.py -- --avatar me.nsf --motion walk.bvh --output walk.mp4
python scripts/render.py --capture recording --output frames       (with the bpy package)
"""

import argparse
import os
import shutil
import sys
import traceback
from importlib import import_module
from pathlib import Path

import bpy

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "backend")]

from blender_nsf import avatars, motions  # noqa: E402
from blender_nsf.client import run  # noqa: E402
from blender_nsf.scene import rendering  # noqa: E402
from blender_nsf.scene.avatar import SceneAvatar  # noqa: E402
from blender_nsf.scene.stage import add_stage  # noqa: E402
from blender_nsf.session import Session  # noqa: E402
from nsf.cli.captures import add_capture_options, capture_inputs  # noqa: E402
from nsf.cli.common import add_device, add_mesh, frame_range  # noqa: E402
from nsf.cli.motions import add_motion_options, stated_about_motion  # noqa: E402
from nsf.core.errors import NsfError, explain  # noqa: E402
from nsf.core.files import FOLDER, check_outputs, drafting  # noqa: E402
from nsf.protocol.captures import Fit, Recording  # noqa: E402
from nsf.protocol.common import Status  # noqa: E402
from nsf.protocol.motions import MotionFacts  # noqa: E402


def size(text: str) -> tuple[int, int]:
    width, _, height = text.lower().partition("x")
    pixels = int(width), int(height or width)
    if not all(4 <= each <= 16384 and each % 2 == 0 for each in pixels):
        raise argparse.ArgumentTypeError("give even numbers from 4 to 16384, such as 1920x1080")
    return pixels


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="blender -b -P scripts/render.py --", description=__doc__.splitlines()[0])
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--avatar", type=Path, metavar="me.nsf")
    source.add_argument("--capture", type=Path, metavar="RECORDING", help="fit an avatar to this first")
    parser.add_argument("--motion", type=Path, metavar="FILE", help="default: the captured performance")
    add_motion_options(parser)
    parser.add_argument("--face", type=Path, metavar="take.csv", help="a Live Link Face take, laid over the motion")
    parser.add_argument("--face-start", type=float, default=0.0, metavar="SECONDS", help="into the motion")
    parser.add_argument("--face-photo", type=Path, metavar="PHOTO", help="a close-up for the fit")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="out.mp4|DIR", help=".mp4, .mov, .mkv, or a folder of PNGs"
    )
    parser.add_argument("--save", type=Path, metavar="out.blend", help="the baked scene, which needs no add-on")
    parser.add_argument("--frames", type=frame_range, metavar="A-B", help="a part of the motion, which starts at 1")
    parser.add_argument("--engine", choices=rendering.ENGINES, default="cycles", help="default: cycles")
    parser.add_argument("--size", type=size, default=(512, 512), metavar="WxH", help="default: 512x512")
    parser.add_argument("--samples", type=int, default=8, metavar="N", help="default: 8, denoised")
    parser.add_argument("--turntable", action="store_true", help="the camera goes round once")
    parser.add_argument("--preset", choices=("draft", "default", "paper"), default="default", help="of the fit")
    add_mesh(parser)
    add_device(parser)
    add_capture_options(parser)
    options = parser.parse_args(arguments)
    if not (options.output or options.save):
        parser.error("give --output, --save or both")
    if options.face_photo and not options.capture:
        parser.error("--face-photo is for a fit, so it needs --capture")
    return options


def backend_command() -> list[str]:
    """The installed add-on's backend, else the `nsf` on PATH, else the checkout's own."""
    for addon in bpy.context.preferences.addons.keys():  # noqa: SIM118 (the items are not the names)
        if addon.endswith(".blender_nsf") and (command := import_module(f"{addon}.installed").command()):
            return command
    folders = [*os.get_exec_path(), ROOT / ".venv" / "bin", ROOT / ".venv" / "Scripts", Path(sys.executable).parent]
    found = shutil.which("nsf", path=os.pathsep.join(map(str, folders)))
    if found is None:
        raise NsfError("There is no backend.", 'Press "Set up backend" in the add-on, or run `pip install .` here.')
    return [found]


def check_paths(options: argparse.Namespace) -> None:
    """Before the fit, not after it."""
    names = "avatar", "capture", "motion", "bone_map", "face", "face_photo", "hand_model"
    inputs = [Path(path) for name in names if (path := getattr(options, name))]
    for path in inputs:
        path.stat()
    output = options.output
    named_as_file = output and (output.suffix.lower() in rendering.CONTAINERS or _has_file_suffix(output))
    outputs = (output, rendering.CONTAINERS if named_as_file else FOLDER), (options.save, (".blend",))
    check_outputs([*inputs, *capture_inputs(options)], *outputs)


def _has_file_suffix(path: Path) -> bool:
    return path.suffix[1:].isalpha() and not path.is_dir()


def animated_avatar(session: Session, options: argparse.Namespace) -> SceneAvatar:
    stages = set()

    def show(status: Status) -> None:
        if status.stage not in stages:
            stages.add(status.stage)
            print(f"{status.fraction:4.0%} {status.stage}", flush=True)

    if options.avatar:
        avatar = run(avatars.load(session, options.avatar, options.mesh or ""))
    else:
        hints = options.intrinsics, options.depth_scale, options.head, options.mirror
        outputs = [str(path.absolute()) for path in (options.output, options.save) if path]
        recording = Recording(str(options.capture.resolve()), *hints)
        photo = str(options.face_photo.resolve()) if options.face_photo else None
        request = Fit(recording, options.preset, options.device, options.mesh, outputs=outputs, face=photo)
        avatar = run(avatars.fit(session, request), show)
        print(avatar.record["report"])
    if options.motion:
        stated = MotionFacts(**stated_about_motion(options))
        motions.load(session, avatar, options.motion, options.fps, options.bone_map or {}, stated)
    if options.face:
        motions.load_face(session, avatar, options.face, options.face_start, head=True)
    avatars.bake(session, avatar)
    return avatar


def make(options: argparse.Namespace) -> None:
    check_paths(options)
    command = backend_command()
    session = Session(lambda: command)
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    try:
        avatar = animated_avatar(session, options)
    finally:
        session.close()

    scene = bpy.context.scene
    asked = options.frames or range(1, scene.frame_end + 1)
    frames = range(max(asked.start, 1), min(asked.stop, scene.frame_end + 1))
    if not frames:
        raise NsfError(f"The motion has frames 1 to {scene.frame_end}, and none of those in --frames.")
    scene.render.resolution_x, scene.render.resolution_y = options.size
    add_stage(avatar, options.turntable)
    rendering.choose_engine(scene, options.engine, options.samples)
    if options.save:
        with drafting(options.save) as draft:  # Which also keeps Blender from writing over a .blend1.
            bpy.ops.wm.save_as_mainfile(filepath=str(draft), compress=True, copy=True)
    if options.output:
        rendering.render(scene, options.output.absolute(), frames)


def main() -> int:
    """Blender exits with 0 when a script raises, so every failure becomes a status here."""
    own = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else [] if bpy.app.binary_path else sys.argv[1:]
    try:
        make(parse(own))
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        message = explain(error)
        print(f"render.py: {message}" if message else traceback.format_exc(), file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
