"""An animated avatar out through Blender's own exporters, with its edits and all that is attached to it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import bpy
import numpy as np

from nsf.core.errors import NsfError
from nsf.core.files import drafting
from nsf.core.notes import note
from nsf.export.vrm_meta import VrmMeta
from nsf.protocol.exports import WriteVrm

from . import editing
from .avatars import baked_copy
from .client import run
from .losses import check_losses
from .scene import actions, modifiers, momentum
from .scene.avatar import SceneAvatar, State, all_avatars
from .scene.curves import channels_of, frame_rate
from .scene.engine_bones import give_engine_bones
from .scene.exporters import FORMATS, Format
from .scene.keys import PREFIX
from .scene.materials import color_source, materials_of, pack_paint
from .scene.objects import as_mesh, attached_to, changed, leave_edit_modes, renamed
from .scene.skeleton import Samples, sample
from .scene.stand_ins import Take, lay_out, parent_followers, split_into, stand_ins
from .session import Session

COMPARED_FRAMES = 4
CONVERTED = ("CURVE", "SURFACE", "FONT")  # To meshes, because exporters leave out these or their modifiers.


@dataclass(frozen=True)
class Options:
    mesh: str = ""
    """A kind of mesh, in place of the one shown."""
    bones: str = "smpl"
    """One of `BONE_PRESETS`. This one leaves the armature as it is."""
    keys: int | None = None
    """How many of the clothes' keys to keep."""
    actions: Sequence[bpy.types.Action] = ()
    """A clip for each, in place of one for the scene's frame range."""


AS_SHOWN = Options()


def export(
    session: Session, avatar: SceneAvatar, path: Path, anyway: bool = False, options: Options = AS_SHOWN
) -> None:
    """In the format of the suffix. With no backend, a baked avatar goes as it is."""
    chosen, scene = _format_of(path, options), bpy.context.scene
    leave_edit_modes()
    parts = [avatar.armature, avatar.body, *attached_to(avatar.armature, avatar.body)]
    lost, action = _left_out(parts, chosen, options), actions.present_action(avatar)
    takes = [Take(actions.clip_name(action) if action else scene.name, range(scene.frame_start, scene.frame_end + 1))]
    for_engine = options.bones != "smpl" and chosen.write_skinned is not None
    with ExitStack() as stack:
        stack.enter_context(changed(bpy.context.view_layer.objects, active=bpy.context.view_layer.objects.active))
        stack.enter_context(_selected_alone([]))
        parts = [stack.enter_context(as_mesh(each)) if each.type in CONVERTED else each for each in parts]
        if options.mesh or options.actions or for_engine:
            parts, takes = stack.enter_context(_standing_in(session, parts, takes[0], options, anyway))
        stack.enter_context(_selected_alone(parts))
        frames = range(takes[0].frames.start, takes[-1].frames.stop)
        needs_backend = options.keys is not None or options.actions
        baked = [each for each in all_avatars() if each.body in parts]
        for each in baked:
            if each.state == State.LIVE or session.command() or needs_backend:
                stack.enter_context(baked_copy(session, each, [take.frames for take in takes], options.keys))
        write, advice = chosen.write_skinned or chosen.write_frames, "The scene keeps all of it."
        skinning = stack.enter_context(ExitStack())
        differing = skinning.enter_context(_skinned(parts, frames)) if chosen.write_skinned else []
        if differing and chosen.write_frames:
            skinning.close()
            write, for_engine = chosen.write_frames, False
            note(f"The file holds each frame's vertices, because a skin would lack {'; '.join(differing)}.")
        elif differing:
            lost, advice = lost + differing, f"{advice} Alembic and USD hold each frame's shape."
        check_losses(f"The {chosen.name} file", lost, advice, anyway)
        if for_engine:
            is_fbx = path.suffix.lower() == ".fbx"
            give_engine_bones(parts[0], parts, options.bones, is_fbx, frames)
            stack.enter_context(_selected_alone(parts))
            if is_fbx and options.bones == "unreal":  # Unreal makes a bone of any other name, above the root.
                stack.enter_context(_named(parts[0], bpy.data.objects, "Armature"))
        for key in (key for each in baked for key in each.body.data.shape_keys.key_blocks):
            if key.name.removeprefix(PREFIX)[:1].isalpha():
                stack.enter_context(changed(key, name=key.name.removeprefix(PREFIX)))
        if options.actions:
            write = chosen.write_clips
            for owner in (parts[0], parts[1].data.shape_keys):
                split_into(takes, owner)
        stack.enter_context(_named(scene, bpy.data.scenes, takes[0].name))  # Exporters name a lone clip after it.
        assert write
        with drafting(path) as draft:
            try:
                write(str(draft))
            except (RuntimeError, AttributeError) as error:  # The second is an exporter that was switched off.
                cause = str(error).strip().splitlines()[-1]
                raise NsfError(f"Blender's {chosen.name} exporter failed ({cause}).", file=path) from error


def export_vrm(
    session: Session, avatar: SceneAvatar, path: Path, meta: VrmMeta, options: Options = AS_SHOWN, anyway: bool = False
) -> None:
    """The backend writes it, from the avatar with the edits that a .nsf file holds."""
    data = run(editing.edited_file(session, avatar, "A VRM file", anyway))
    about = meta.name, meta.author, list(meta.allow), meta.licence_url
    session.backend().ask(WriteVrm(data, options.mesh, avatar.body.name, str(path), options.keys, *about))


def _format_of(path: Path, options: Options) -> Format:
    chosen = FORMATS.get(path.suffix.lower())
    if not (chosen and chosen.available):
        suffixes = ", ".join(suffix for suffix, each in FORMATS.items() if each.available)
        raise NsfError(
            "is not a kind of file that this Blender exports.", f"End the name with one of {suffixes}.", file=path
        )
    if options.actions and not chosen.write_clips:
        raise NsfError("can hold only one clip.", "Export the scene's range, or a .glb or .fbx.", file=path)
    return chosen


@contextmanager
def _standing_in(
    session: Session, parts: list[bpy.types.Object], shown: Take, options: Options, anyway: bool
) -> Iterator[tuple[list[bpy.types.Object], list[Take]]]:
    """Copies of the `parts`, of which the first two are the armature and the body, with the clips and the mesh."""
    own, scene, clips = SceneAvatar(parts[1]), bpy.context.scene, {}
    lead = momentum.lead(frame_rate(scene))

    def sampled(frames: range) -> Samples:
        return sample(own.armature, range(frames.start - lead, frames.stop), own.body.data.shape_keys)

    for action in options.actions:
        frames, name = actions.frames_of(action), actions.clip_name(action)
        with actions.playing(own, action):  # A clip of one frame would have no length.
            clips[action.name if name in clips else name] = sampled(
                range(frames.start, frames.start + max(len(frames), 2))
            )
    clips = clips or {shown.name: sampled(shown.frames)}
    with ExitStack() as stack:
        copies = stack.enter_context(stand_ins(parts))
        parent_followers(copies)
        avatar = SceneAvatar(copies[1])
        takes = lay_out(avatar, clips, lead)
        stack.enter_context(changed(scene, frame_end=takes[-1].frames[-1]))
        if options.mesh and options.mesh != avatar.record["mesh"]:
            run(editing.change_mesh(session, avatar, options.mesh, anyway))
            for pair in dict.fromkeys(
                (slot.material, avatar.body.material_slots[slot.slot_index].material)
                for slot in own.body.material_slots
            ):
                if pair[0] != pair[1]:
                    stack.enter_context(renamed(*pair))
        yield copies, takes


@contextmanager
def _named(block: bpy.types.ID, blocks: bpy.types.bpy_prop_collection, name: str) -> Iterator[None]:
    holder = blocks.get(name)
    with renamed(holder, block) if holder not in (None, block) else changed(block, name=name):
        yield


def _left_out(parts: Sequence[bpy.types.Object], chosen: Format, options: Options) -> list[str]:
    kinds = (
        *CONVERTED,
        "MESH",
        "META",
        "ARMATURE",
        "EMPTY",
        "LATTICE",
        *(("CURVES", "POINTCLOUD") if chosen.write_frames else ()),
    )
    things = [f'the object "{each.name}"' for each in parts if each.type not in kinds]
    for each in (each for each in parts if each.type in CONVERTED):
        is_rigged = any(one.type in ("ARMATURE", "HOOK") for one in each.modifiers)
        if is_rigged or each.data.animation_data or getattr(each.data, "shape_keys", None):
            things.append(f'the changing shape of "{each.name}", which is no mesh')
    for each in parts[2:] if options.actions else ():
        if any(map(channels_of, filter(None, (each, getattr(each.data, "shape_keys", None))))):
            things.append(f'the animation of "{each.name}", which belongs to no clip')
    for each in parts if chosen.write_skinned else ():  # Alembic has no materials.
        unsaved = pack_paint(each)
        things += [f'the paint on "{image.name}" until it is saved' for image in unsaved if chosen.reads_image_files]
        for material in materials_of(each):
            if (source := color_source(material)) and source.type not in ("TEX_IMAGE", "RGB", "VERTEX_COLOR"):
                things.append(f'the colours that nodes compute in the material "{material.name}"')
    return list(dict.fromkeys(things))


@contextmanager
def _skinned(parts: Sequence[bpy.types.Object], frames: range) -> Iterator[list[str]]:
    """The meshes have their modifiers applied. Gives what then differs from the viewport, by looking at some frames."""
    meshes, armatures = ([each for each in parts if each.type == kind] for kind in ("MESH", "ARMATURE"))
    names = {each: ", ".join(f'"{one.name}"' for one in modifiers.shaping(each)) for each in meshes}
    shaped = [each for each in meshes if names[each]]
    some = {bpy.context.scene.frame_current, *np.linspace(frames[0], frames[-1], COMPARED_FRAMES).astype(int).tolist()}
    compared = sorted(some.intersection(frames)) if shaped else []
    seen = [{each: modifiers.sample_surface(each) for each in shaped} for _ in _playing(compared)]
    differing = {each: "simulated or scattered" for each in shaped if modifiers.has_effects(each)}
    with ExitStack() as stack:
        for each in reversed(meshes):  # Props first, whose modifiers may refer to the body as it is.
            stack.enter_context(modifiers.applied(each, armatures))
        gaps = [[modifiers.straying(seen[at][each], each) for each in shaped] for at in _playing(compared)]
        for each, gap in zip(shaped, np.max(gaps, 0) if gaps else (), strict=True):
            if gap:
                differing.setdefault(each, f"up to {1000 * gap:,.0f} mm")
        # Exporters play every frame only to read the bones and the keys' weights. Mixing the keys is half their time.
        if not any(each.parent_type.startswith("VERTEX") for each in parts):
            stack.enter_context(changed(meshes[0], show_only_shape_key=True, active_shape_key_index=0))
        yield [f'the motion that {names[each]} gives "{each.name}" ({what})' for each, what in differing.items()]


def _playing(frames: Sequence[int]) -> Iterator[int]:
    """Go to each frame, giving its index, and then back."""
    scene, now = bpy.context.scene, bpy.context.scene.frame_current
    for index, frame in enumerate(frames):
        scene.frame_set(frame)
        yield index
    if frames:
        scene.frame_set(now)


@contextmanager
def _selected_alone(parts: Sequence[bpy.types.Object]) -> Iterator[None]:
    """Exporters pass over hidden objects, and animators often hide the armature."""
    before = bpy.context.view_layer.objects.selected[:]
    hidden = [(each, each.hide_get(), each.hide_viewport, each.hide_select) for each in parts]
    for each in before:
        each.select_set(False)
    for each in parts:
        each.hide_viewport = each.hide_select = False
        each.hide_set(False)
        each.select_set(True)
    try:
        yield
    finally:
        for each, in_layer, everywhere, unselectable in hidden:
            each.select_set(False)
            each.hide_set(in_layer)
            each.hide_viewport, each.hide_select = everywhere, unselectable
        for each in before:
            each.select_set(True)
