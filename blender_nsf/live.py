"""Keeps the clothes in step with the pose: in the viewport, in renders and in saved files."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import bpy
import numpy as np
from bpy.app.handlers import persistent

from nsf.core.errors import NsfError

from . import avatars
from .client import Job, Steps, run
from .installed import session
from .scene import bones, keys, materials, momentum, skeleton
from .scene.avatar import SceneAvatar, State, all_avatars
from .scene.modifiers import skin_of

RETRY_AFTER = 10.0  # Seconds for which the viewport leaves a failing avatar alone.


@dataclass
class Memory:
    """Per mesh, by its session_uid."""

    expected: dict[int, np.ndarray] = field(default_factory=dict)
    """The pose that the action alone gives for the frame being changed to."""
    follows_action: set[int] = field(default_factory=set)
    """Those for which that was right last time."""
    failed: dict[int, float] = field(default_factory=dict)
    waking: Steps[None] | None = None
    awaited: Job | None = None
    saving: list[SceneAvatar] = field(default_factory=list)


memory = Memory()


@persistent
def before_frame(scene: bpy.types.Scene, *_: object) -> None:
    """Fill the key ahead of the depsgraph where the pose can be foreseen, which spares it a second pass."""
    for avatar in _in_state(State.LIVE):
        if scene.objects.get(avatar.body.name) == avatar.body:
            with _reporting(avatar):
                uid = avatar.body.data.session_uid
                memory.expected[uid] = skeleton.keyed_rotations(avatar.armature, [scene.frame_current_final])[0]
                if uid in memory.follows_action:
                    memory.follows_action.remove(uid)  # Earned anew on each frame, so hidden avatars cost nothing.
                    _show(avatar, memory.expected[uid], scene)
                    for depsgraph in _viewports(avatar, scene):
                        keys.pass_on(avatar.body.data, depsgraph)


@persistent
def after_update(scene: bpy.types.Scene, depsgraph: bpy.types.Depsgraph) -> None:
    """During a render only the evaluated armature has the right pose, and this runs on the render's thread."""
    for avatar in _in_state(State.LIVE):
        if not avatar.body.evaluated_get(depsgraph).is_evaluated:
            continue
        if not scene.render.use_lock_interface:  # Or the window would read the key while a render writes it.
            scene.original.render.use_lock_interface = True
        with _reporting(avatar):
            rotations = skeleton.joint_rotations(avatar.armature.evaluated_get(depsgraph))
            uid = avatar.body.data.session_uid
            if (expected := memory.expected.pop(uid, None)) is not None and momentum.same(expected[1:], rotations[1:]):
                memory.follows_action.add(uid)
            _show(avatar, rotations, scene)
            if keys.pass_on(avatar.body.data, depsgraph):
                is_viewport = depsgraph in _viewports(avatar, scene)
                avatar.armature.update_tag(refresh={"OBJECT"}) if is_viewport else avatar.body.data.update_tag()


@persistent
def wake(*_: object) -> None:
    """Make avatars live that were baked only to be saved. The window does not wait for the backend to start."""
    if memory.saving or memory.waking or not _in_state(State.SAVED) or session.command() is None:
        return
    if bpy.app.background:
        run(_waking())
    else:
        memory.waking = _waking()
        bpy.app.timers.register(_go_on_waking)


@persistent
def mark_joints(*_: object) -> None:
    """Before the user can rename a bone of an avatar from an earlier version."""
    for skin in filter(None, (skin_of(avatar.body) for avatar in all_avatars())):
        bones.mark_joints(skin.object)


@persistent
def before_save(*_: object) -> None:
    """The file gets the latest paint, and baked keys so that it is right on a machine with no backend or no add-on."""
    for avatar in all_avatars():
        materials.pack_paint(avatar.body)
    memory.saving = _in_state(State.LIVE)
    for avatar in memory.saving:
        with _reporting(avatar, "It was saved without its clothes' motion."):
            avatars.bake(session, avatar, State.SAVED)


@persistent
def after_save(*_: object) -> None:
    for avatar in memory.saving:
        avatars.go_live(avatar)
    memory.saving = []


@persistent
def forget_file(*_: object) -> None:
    global memory
    if bpy.app.timers.is_registered(_go_on_waking):
        bpy.app.timers.unregister(_go_on_waking)
    if memory.waking:
        memory.waking.close()
    memory = Memory()
    session.close()


def _in_state(state: State) -> list[SceneAvatar]:
    return [avatar for avatar in all_avatars() if avatar.state == state]


def _viewports(avatar: SceneAvatar, scene: bpy.types.Scene) -> list[bpy.types.Depsgraph]:
    """The depsgraphs that deform the mesh again whenever its armature changes, and so need not be told of its keys."""
    layers = scene.original.view_layers if (skin := skin_of(avatar.body)) and skin.show_viewport else ()
    return [layer.depsgraph for layer in layers if layer.depsgraph]


def _show(avatar: SceneAvatar, rotations: np.ndarray, scene: bpy.types.Scene) -> None:
    """The pose shown is noted beside the key, so that undo takes both back together."""
    mesh, shown = avatar.body.data, avatar.record.get("shown")
    pose = np.concatenate([rotations[1:].ravel(), momentum.moment(mesh, avatar.armature, rotations, scene)])
    if (
        mesh.is_editmode
        or (shown and len(shown) == len(pose) and momentum.same(np.array(shown), pose))
        or _resting(avatar)
    ):
        return
    if keys.LIVE not in mesh.shape_keys.key_blocks:
        raise NsfError(f'its shape key "{keys.LIVE}" is gone.', 'Press "Bake", then "Go live".', file=avatar.body.name)
    if mesh.users > 1 + mesh.use_fake_user:
        raise NsfError("shares its mesh with another object.", "Make it single-user.", file=avatar.body.name)
    avatars.show_pose(session, avatar, rotations, scene)
    avatar.record["shown"] = pose.tolist()


def _resting(avatar: SceneAvatar) -> bool:
    """Whether to spare the window another wait for what has just failed. Renders and scripts always try."""
    in_window = not bpy.app.background and threading.current_thread() is threading.main_thread()
    return in_window and time.monotonic() < memory.failed.get(avatar.body.data.session_uid, 0.0)


@contextmanager
def _reporting(avatar: SceneAvatar, consequence: str = "Its clothes do not follow the pose.") -> Iterator[None]:
    uid = avatar.body.data.session_uid
    try:
        yield
    except NsfError as error:
        memory.failed[uid] = time.monotonic() + RETRY_AFTER
        if session.problem != (problem := f"{error} {consequence}"):
            session.problem = problem
            print(f"Blender NSF: {problem}", file=sys.stderr)


def _waking() -> Steps[None]:
    for name in [avatar.body.name for avatar in _in_state(State.SAVED) if not _resting(avatar)]:
        if body := bpy.data.objects.get(name):
            with _reporting(SceneAvatar(body), "It plays as it was saved."):
                yield from avatars.opened(session, SceneAvatar(body))
                for avatar in _in_state(State.SAVED):  # Found again, because an undo meanwhile ends all references.
                    if avatar.body.name == name:
                        avatars.go_live(avatar)


def _go_on_waking() -> float | None:
    """A timer."""
    if (memory.awaited and not memory.awaited.wait(0)) or bpy.app.is_job_running("RENDER"):
        return 0.1
    memory.awaited = next(memory.waking, None) if memory.waking else None
    if memory.awaited is None:
        memory.waking = None
    return 0.1 if memory.waking else None


HANDLERS = (
    ("frame_change_pre", before_frame),
    ("frame_change_post", after_update),
    ("depsgraph_update_post", after_update),
    ("depsgraph_update_post", wake),
    ("load_pre", forget_file),
    ("load_post", wake),
    ("load_post", mark_joints),
    ("blend_import_post", mark_joints),
    ("save_pre", before_save),
    ("save_post", after_save),
    ("save_post_fail", after_save),
)


def register() -> None:
    for event, handler in HANDLERS:
        getattr(bpy.app.handlers, event).append(handler)


def unregister() -> None:
    for event, handler in HANDLERS:
        getattr(bpy.app.handlers, event).remove(handler)
    forget_file()
