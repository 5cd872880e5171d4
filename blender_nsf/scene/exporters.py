"""Blender's own exporters, set to write the selection with its skin and shape keys."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import bpy

from .materials import materials_of, nodes_of


def _glb(path: str, clips: bool = False) -> None:
    bpy.ops.export_scene.gltf(
        filepath=path,
        use_selection=True,
        export_animation_mode="NLA_TRACKS" if clips else "SCENE",
        export_anim_scene_split_object=False,
        export_anim_slide_to_zero=True,
        export_tangents=_has_normal_map(),
        export_morph_normal=False,  # Normals would double the file and make the export many times slower.
        export_try_sparse_sk=True,  # Each key moves only the surface near its joint.
    )


def _has_normal_map() -> bool:
    materials = (material for each in bpy.context.selected_objects for material in materials_of(each))
    return any(node.type == "NORMAL_MAP" for node in nodes_of(materials))


def _fbx(path: str, clips: bool = False) -> None:
    bpy.ops.export_scene.fbx(
        filepath=path,
        use_selection=True,
        use_mesh_modifiers=False,  # Applying them drops the shape keys.
        add_leaf_bones=False,
        bake_anim_use_all_actions=False,
        bake_anim_use_nla_strips=clips,
        bake_anim_simplify_factor=0,
        path_mode="COPY",
        embed_textures=True,
    )


def _alembic(path: str) -> None:
    bpy.ops.wm.alembic_export(
        filepath=path, selected=True, evaluation_mode="VIEWPORT", apply_subdiv=True, as_background_job=False
    )


def _usd(path: str, skinned: bool = True) -> None:
    bpy.ops.wm.usd_export(
        filepath=path,
        selected_objects_only=True,
        export_animation=True,
        export_armatures=skinned,
        export_shapekeys=skinned,
        evaluation_mode="VIEWPORT",
        export_subdivision="TESSELLATE",
        export_custom_properties=False,
        convert_world_material=False,
    )


@dataclass(frozen=True)
class Format:
    name: str
    write_skinned: Callable[[str], None] | None
    """With bones and shape keys."""
    write_frames: Callable[[str], None] | None = None
    """With each frame's own vertices, which can follow any modifier."""
    write_clips: Callable[[str], None] | None = None
    """Skinned, with a clip for each NLA track."""
    available: bool = True
    reads_image_files: bool = False
    """In place of the pixels that Blender shows."""


FORMATS = {
    ".glb": Format("glTF binary", _glb, None, partial(_glb, clips=True)),
    ".fbx": Format("FBX", _fbx, None, partial(_fbx, clips=True), reads_image_files=True),
    ".abc": Format("Alembic", None, _alembic, available=bpy.app.build_options.alembic),
    ".usdz": Format("USD", _usd, partial(_usd, skinned=False), available=bpy.app.build_options.usd),
}
