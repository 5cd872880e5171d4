"""Live playback, loading a motion, baking and saving, with the built zip installed in the bpy package.

`PYTHONPATH=scripts python -m benchmarks.blender me.nsf` times an avatar that is already fitted.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.measuring import SCRIPTS, cost, median_cost, print_tables_of

from nsf.body.face import ARKIT
from nsf.body.skeleton import SMPL

FRAMES = 2000


def run(cases: Path) -> None:
    from nsf.fit import fit_avatar

    with tempfile.TemporaryDirectory() as folder:
        fit_avatar(min(cases.glob("*/fit"))).save(Path(folder, "avatar.nsf"))
        print_tables_of("benchmarks.blender", Path(folder, "avatar.nsf"))


def installed_bpy(folder: Path) -> Any:
    """The bpy module, with its user's files in `folder`, the built zip installed, and this Python as the backend."""
    os.environ["BLENDER_USER_RESOURCES"] = str(folder)
    import bpy

    subprocess.run([sys.executable, SCRIPTS / "build_extension.py", "-o", folder / "a.zip"], check=True)
    bpy.ops.extensions.package_install_files(
        filepath=str(folder / "a.zip"), repo="user_default", enable_on_install=True
    )
    bpy.context.preferences.addons["bl_ext.user_default.blender_nsf"].preferences.python = sys.executable
    return bpy


def measure(avatar: Path, folder: Path) -> None:
    bpy = installed_bpy(folder)
    random, times = np.random.default_rng(0), np.arange(FRAMES)[:, None] / 30
    poses = random.uniform(-0.35, 0.35, 72) * np.sin(times * random.uniform(1, 4, 72))
    np.savez(folder / "motion.npz", poses=poses, trans=np.array([0, 0.95, 0]) + times * (0, 0, 1), mocap_framerate=30)
    columns = [_column(bpy, avatar, mesh, folder) for mesh in ("512", "body-subdivided")]
    print(f"| Blender {bpy.app.version_string} | Fine mesh | Subdivided body |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")
    errors = " | ".join(_film_errors(bpy, folder))
    print(f"| A rendered film of cloth, through the panel | Rigid | Default |\n|---|---|---|\n| e3D | {errors} |")


def _column(bpy: Any, avatar: Path, mesh: str, folder: Path) -> dict[str, str]:
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.nsf.import_avatar(filepath=str(avatar), mesh=mesh)
    scene, armature = bpy.context.scene, bpy.context.object
    body = armature.children[0]

    def playback() -> str:
        return f"{1000 * median_cost(lambda frame: scene.frame_set(100 + frame), 100).wall:.1f} ms"

    def save() -> str:
        seconds = cost(bpy.ops.wm.save_as_mainfile, filepath=str(folder / "a.blend"), compress=False).wall
        return f"{seconds:.2f} s, {(folder / 'a.blend').stat().st_size / 1e6:.0f} MB"

    row = {"Vertices": f"{len(body.data.vertices):,}", f"Save live, {scene.frame_end} frames": save()}
    load = cost(bpy.ops.nsf.load_motion, filepath=str(folder / "motion.npz"), resample=False).wall
    row[f"Load {FRAMES:,} frames"] = f"{load:.2f} s"
    row["Live playback, a frame"] = playback()
    face = [key for key in body.data.shape_keys.key_blocks if key.name in ARKIT]
    for key in face:
        key.value = 0.1
    row["Live playback with all of the face's keys above 0"] = playback()
    for key in face:
        key.value = 0
    row["Add controls"] = f"{cost(bpy.ops.nsf.add_controls).wall:.2f} s"
    row["Live playback with controls"] = playback()
    bpy.ops.nsf.remove_controls()
    constraint = armature.pose.bones["left_elbow"].constraints.new("LIMIT_ROTATION")
    constraint.use_limit_x, constraint.owner_space = True, "LOCAL"
    row["Live playback with a constraint"] = playback()
    row[f"Save live, {FRAMES:,} frames"] = save()
    live = np.array([_vertices(bpy, body, frame) for frame in range(1, FRAMES, 97)])
    row[f"Bake {FRAMES:,} frames"] = f"{cost(bpy.ops.nsf.bake).wall:.2f} s"
    baked = np.array([_vertices(bpy, body, frame) for frame in range(1, FRAMES, 97)])
    row["Baked against live, worst vertex"] = f"{1000 * np.linalg.norm(baked - live, axis=2).max():.4f} mm"
    row["Baked playback"] = playback()
    body.shape_key_clear()
    row["Baseline: the armature alone, no clothes' motion"] = playback()
    armature.animation_data_clear()
    bones = [armature.pose.bones[name] for name in SMPL.names]
    keying = sum(
        cost(bone.keyframe_insert, "rotation_quaternion", frame=n).wall for n in range(FRAMES) for bone in bones
    )
    row[f"Baseline: {FRAMES:,} frames by keyframe_insert"] = f"{keying:.1f} s"
    return row


def _film_errors(bpy: Any, folder: Path) -> Iterator[str]:
    """Scores what the scene's camera sees of the mesh that the operator leaves."""
    from bpy_extras.object_utils import world_to_camera_view
    from mathutils import Vector

    from nsf.nrsfm.sample import Film, swung, waving_cloth

    film = Film(swung(waving_cloth(72)))
    film.write(folder / "cloth.mp4")
    for preset in ("rigid", "default"):
        bpy.ops.wm.read_homefile(use_empty=True)
        scene, settings = bpy.context.scene, bpy.context.scene.nsf
        settings.video, settings.video_preset = str(folder / "cloth.mp4"), preset
        settings.use_box, settings.box = True, [round(side) for side in film.box]
        seconds, seen = cost(bpy.ops.nsf.reconstruct_video).wall, []
        width, height = bpy.context.object.active_material.node_tree.nodes["NSF Texture"].image.size
        for frame in range(1, 73):
            points, view = _vertices(bpy, bpy.context.object, frame), np.array(scene.camera.matrix_world)
            seen.append((points - view[:3, 3]) @ view[:3, :3] * (1, -1, -1))
        first = (Vector(point) for point in _vertices(bpy, bpy.context.object, 1))
        x, y, _ = np.array([world_to_camera_view(scene, scene.camera, point) for point in first]).T
        pixels = np.column_stack([x * width, (1 - y) * height]) - 0.5
        in_pixels = np.array(seen) * pixels.std(0).mean() / seen[0][:, :2].std(0).mean()
        yield f"{film.error(in_pixels, pixels):.4f}, {seconds:.1f} s"


def _vertices(bpy: Any, body: Any, frame: int) -> np.ndarray:
    bpy.context.scene.frame_set(frame)
    points = np.empty((len(body.data.vertices), 3), np.float32)
    body.evaluated_get(bpy.context.evaluated_depsgraph_get()).data.vertices.foreach_get("co", points.ravel())
    return points


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1]).resolve(), Path(scratch))
