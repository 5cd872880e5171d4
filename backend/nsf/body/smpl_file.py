"""A user's licensed SMPL, SMPL-H or SMPL-X model file as a `Body`."""

import io
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from nsf.body.model import Body
from nsf.body.skeleton import CHARACTER, FINGERS, SMPL
from nsf.core.archives import numbers, read_archive
from nsf.core.errors import Extra, NsfError, about

_ARRAYS = ("v_template", "f", "weights", "J_regressor", "kintree_table", "shapedirs", "posedirs")
_KINDS = "a SMPL, SMPL-H or SMPL-X model file (.pkl or .npz) as it was downloaded"
_BODY_JOINTS = 22  # What the three models have in common.
_HANDS = {SMPL[f"{side}_wrist"]: SMPL[f"{side}_hand"] for side in ("left", "right")}


def load_smpl_body(path: str | Path) -> Body:
    """The model with its first ten shapes and its pose correctives, raised to stand on the floor at 0.

    It is on SMPL's joints, which are what is tracked. The fingers of SMPL-H and SMPL-X are in its `original`.
    """
    path = Path(path)
    with about(path):
        arrays = _read_model(path)
        try:
            import smplx
        except ImportError as error:
            raise NsfError("SMPL models need the smplx package.", Extra("smplx")) from error
    with redirect_stdout(io.StringIO()):  # It prints a warning about any model with fewer than 300 shapes.
        model = smplx.SMPL(str(path), data_struct=smplx.utils.Struct(**arrays))
    owner, located = _joint_tables(model.parents.tolist())
    regressor, shapes = located @ model.J_regressor, model.shapedirs.permute(2, 0, 1).contiguous()
    floor = model.v_template[:, 1].min() * model.v_template.new_tensor([0, 1, 0])

    correctives = model.posedirs.unflatten(1, (-1, 3))[: 9 * (len(SMPL) - 1)].clone(
        memory_format=torch.contiguous_format
    )
    if len(model.parents) > len(SMPL):
        correctives[9 * (_BODY_JOINTS - 1) :] = 0
    body = Body(
        vertices=model.v_template - floor,
        faces=model.faces_tensor,
        weights=model.lbs_weights @ owner,
        joints=regressor @ model.v_template - floor,
        shape_vertices=shapes,
        shape_joints=regressor @ shapes,
        correctives=correctives,
    )
    original = Body.of_one_shape(body.vertices, body.faces, body.weights, body.joints)
    if _has_fingers(model.parents.tolist()):
        fingers, own = slice(CHARACTER[FINGERS[0]], CHARACTER[FINGERS[-1]] + 1), slice(-len(FINGERS), None)
        joints, weights = body.joints[list(CHARACTER.body_joints)], pad(body.weights, (0, len(CHARACTER) - len(SMPL)))
        joints[fingers], weights[:, list(_HANDS.values())] = model.J_regressor[own] @ model.v_template - floor, 0
        weights[:, fingers] = model.lbs_weights[:, own]
        original = Body.of_one_shape(body.vertices, body.faces, weights, joints, CHARACTER)
    return replace(body, original=original)


def _has_fingers(parents: list[int]) -> bool:
    """Whether a model's last joints are the `FINGERS`, three to a digit."""
    first = len(parents) - len(FINGERS)
    wanted = [SMPL[f"{name.split('_')[0]}_wrist"] if at % 3 == 0 else first + at - 1 for at, name in enumerate(FINGERS)]
    return first >= _BODY_JOINTS and parents[first:] == wanted


def _read_model(path: Path) -> dict[str, np.ndarray]:
    content = read_archive(path, _ARRAYS, _KINDS)
    if missing := [name for name in _ARRAYS if name not in content]:
        raise NsfError(f"This is no body model: it lacks {', '.join(missing)}.", f"Give {_KINDS}.")
    arrays = {
        name: numbers(content, name, np.int64 if name in ("f", "kintree_table") else np.float32) for name in _ARRAYS
    }
    count, joints = arrays["v_template"].size // 3, arrays["kintree_table"].size // 2
    expected = {
        "v_template": (count, 3),
        "f": (max(arrays["f"].size // 3, 1), 3),
        "weights": (count, joints),
        "J_regressor": (joints, count),
        "kintree_table": (2, joints),
        "shapedirs": (count, 3, *(arrays["shapedirs"].shape[-1:])),
        "posedirs": (count, 3, 9 * (joints - 1)),
    }
    for name, shape in expected.items():
        if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise NsfError(f"Its {name!r} is not {shape} finite numbers, as SMPL's is.", f"Give {_KINDS}.")
    if not 0 <= arrays["f"].min() <= arrays["f"].max() < count:
        raise NsfError("Its faces name vertices that it lacks.", f"Give {_KINDS}.")
    parents = arrays["kintree_table"][0, 1:].tolist()
    ordered = all(0 <= parent <= joint for joint, parent in enumerate(parents))
    if (
        tuple(parents[: _BODY_JOINTS - 1]) != SMPL.parents[1:_BODY_JOINTS]
        or not ordered
        or not set(_HANDS) <= set(parents)
    ):
        raise NsfError(f"Its {joints} joints are not the skeleton of a SMPL body.", f"Give {_KINDS}.")
    return arrays


def _joint_tables(parents: list[int]) -> tuple[Tensor, Tensor]:
    """Which of the 24 joints moves each of a model's J (J, 24), and where the 24 lie among the J (24, J).

    A hand joint takes over all fingers, and lies amid the knuckles.
    """
    owners = list(range(_BODY_JOINTS))
    for parent in parents[_BODY_JOINTS:]:
        owners.append(_HANDS.get(parent, owners[parent]))
    located = torch.eye(len(SMPL), len(parents))
    for wrist, hand in _HANDS.items():
        knuckles = (torch.tensor(parents) == wrist).float()
        located[hand] = knuckles / knuckles.sum()
    return torch.eye(len(SMPL))[owners], located
