"""Model files in the layouts of SMPL, SMPL-H and SMPL-X, made from the built-in body, against `smplx`."""

import pickle
import sys
import types

import numpy as np
import pytest
import scipy.sparse
import torch

from nsf.body.face import ARKIT
from nsf.body.model import built_in_body
from nsf.body.skeleton import CHARACTER, FACE_JOINTS, FINGERS, SMPL
from nsf.body.skinning import pose_bones, skin, weight_on
from nsf.body.smpl_file import load_smpl_body
from nsf.character.arms import SHAPES, template_arms
from nsf.character.graft import features_of, link
from nsf.character.hands import Hand, with_hands
from nsf.character.licensed import with_fingers, with_own_hands
from nsf.character.template import template
from nsf.core.errors import NsfError
from nsf.geometry.rotations import to_matrix

smplx = pytest.importorskip("smplx")


def with_digits(parents):
    for wrist in (20, 21):
        for _ in range(5):
            parents = [*parents, wrist, len(parents), len(parents) + 1]
    return parents


TREES = {
    "smpl": list(SMPL.parents),
    "smplh": with_digits(SMPL.parents[:22]),
    "smplx": with_digits([*SMPL.parents[:22], 15, 15, 15]),
}


def model_arrays(kind):
    parents, random, count = TREES[kind], np.random.default_rng(0), 300
    weights, regressor = random.random((2, count, len(parents))) ** 20
    return {
        "v_template": built_in_body().vertices[:: len(built_in_body().vertices) // count][:count].double().numpy()
        - 1.2,
        "f": random.integers(count, size=(500, 3), dtype=np.uint32),
        "weights": weights / weights.sum(1, keepdims=True),
        "J_regressor": (regressor / regressor.sum(0)).T,
        "kintree_table": np.array([parents, range(len(parents))]).astype(np.uint32),
        "shapedirs": random.normal(0, 0.01, (count, 3, 16)),
        "posedirs": random.normal(0, 0.005, (count, 3, 9 * len(parents) - 9)),
    }


def write_as_distributed(arrays, path):
    """A protocol 2 pickle with chumpy's classes and SciPy's old module names, as Python 2 left it."""
    chumpy = types.ModuleType("chumpy.ch")
    chumpy.Ch = type("Ch", (), {"__module__": "chumpy.ch"})
    shapes = chumpy.Ch()
    vars(shapes).update(x=arrays["shapedirs"], _dirty_vars={"x"}, _itr=None, _depends_on_deps={})
    content = arrays | {"shapedirs": shapes, "J_regressor": scipy.sparse.csc_matrix(arrays["J_regressor"])}
    with pytest.MonkeyPatch.context() as patch:
        for name in ("chumpy", "chumpy.ch"):
            patch.setitem(sys.modules, name, chumpy)
        data = pickle.dumps(content | {"bs_style": "lbs", "bs_type": "lrotmin"}, 2)
    path.write_bytes(data.replace(b"scipy.sparse._csc", b"scipy.sparse.csc"))


@pytest.mark.parametrize(("kind", "suffix"), [("smpl", "pkl"), ("smpl", "npz"), ("smplh", "pkl"), ("smplx", "npz")])
def test_posing_a_loaded_body_equals_smplx(tmp_path, capsys, kind, suffix):
    arrays, path = model_arrays(kind), tmp_path / f"model.{suffix}"
    write_as_distributed(arrays, path) if suffix == "pkl" else np.savez(path, **arrays)
    generator = torch.Generator().manual_seed(0)
    betas, poses = torch.randn(10, generator=generator), 0.5 * torch.randn(4, 24, 3, generator=generator)
    shared = 24 if kind == "smpl" else 22
    poses[:, shared:] = 0

    loaded = load_smpl_body(path)
    body, rotations = loaded.shaped(betas), to_matrix(poses)
    rest = body.vertices + torch.tensordot((rotations[:, 1:] - torch.eye(3)).flatten(1), body.correctives, 1)
    actual = skin(rest, body.weights, pose_bones(rotations, torch.zeros(4, 3), body.joints))

    model = {name: torch.tensor(value.astype(np.float32)) for name, value in arrays.items()}
    full = torch.zeros(4, len(TREES[kind]), 3)
    full[:, :shared] = poses[:, :shared]
    expected, joints = smplx.lbs.lbs(
        betas.expand(4, -1), full, model["v_template"], model["shapedirs"][..., :10], model["posedirs"].flatten(0, 1).T,
        model["J_regressor"], torch.tensor(TREES[kind]), model["weights"],
    )  # fmt: skip
    torch.testing.assert_close(actual, expected - joints[:, :1], atol=1e-5, rtol=0)
    assert loaded.vertices[:, 1].min() == 0 and loaded.faces.tolist() == arrays["f"].tolist()
    assert capsys.readouterr().out == ""


def test_the_fingers_of_smplx_follow_the_hand_joints(tmp_path):
    arrays = model_arrays("smplx")
    np.savez(tmp_path / "model.npz", **arrays)
    weights = load_smpl_body(tmp_path / "model.npz").weights.numpy()
    for joint, owned in ((15, [15, 22, 23, 24]), (22, range(25, 40)), (23, range(40, 55))):
        np.testing.assert_allclose(weights[:, joint], arrays["weights"][:, list(owned)].sum(1), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: arrays.pop("weights"), "lacks weights"),
        (lambda arrays: arrays.update(posedirs=arrays["posedirs"][..., :92]), "'posedirs' is not"),
        (lambda arrays: arrays["v_template"].fill(np.nan), "'v_template' is not"),
        (lambda arrays: arrays["f"].fill(999), "faces"),
        (lambda arrays: arrays["kintree_table"].fill(0), "not the skeleton"),
    ],
)
def test_other_files_get_one_line(tmp_path, change, message):
    arrays = model_arrays("smpl")
    change(arrays)
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(NsfError, match=rf"model\.npz: .*{message}"):
        load_smpl_body(tmp_path / "model.npz")


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    np.savez(tmp_path / "model.npz", **model_arrays("smpl"))
    monkeypatch.setitem(sys.modules, "smplx", None)
    with pytest.raises(NsfError, match="pip install"):
        load_smpl_body(tmp_path / "model.npz")


def stand_in(kind):
    """The template as a model file, with fingers that are longer than its own."""
    whole, names = template().whole, [*SMPL.names[:22], *(FACE_JOINTS if kind == "smplx" else ()), *FINGERS]
    vertices, joints = whole.vertices.clone(), whole.joints.clone()
    for points in (vertices, joints):
        points[:, 0] += (
            0.2 * (points[:, 0].abs() - whole.joints[SMPL["left_hand"], 0]).clamp(min=0) * points[:, 0].sign()
        )
    own = [CHARACTER[name] for name in (SMPL.names if kind == "smpl" else names)]
    weights = whole.on_body_joints().weights if kind == "smpl" else whole.weights[:, own]
    weights[:, SMPL["head"]] += 1 - weights.sum(1)
    return {
        "v_template": vertices.numpy(),
        "f": whole.faces.numpy(),
        "weights": weights.numpy(),
        "J_regressor": joints[own].numpy() @ np.linalg.pinv(vertices.numpy()),
        "kintree_table": np.array([TREES[kind], range(len(own))]),
        "shapedirs": np.zeros((len(vertices), 3, 10), np.int8),
        "posedirs": np.zeros((len(vertices), 3, 9 * len(own) - 9), np.int8),
    }, joints


@pytest.mark.parametrize("kind", ["smpl", "smplx"])
def test_a_licensed_body_keeps_its_own_hands(tmp_path, kind):
    arrays, joints = stand_in(kind)
    np.savez(tmp_path / "model.npz", **arrays)
    body, shape = load_smpl_body(tmp_path / "model.npz"), np.zeros(SHAPES)
    model = with_fingers(body.original)
    character = with_hands(template().character, body, [Hand(arm, shape, 0) for arm in template_arms(model)])
    fitted, character = with_own_hands(body, model, shape, character)
    mesh, hands = link(body, character, fitted), weight_on(body.weights, SMPL.group("hands")) > 0.9
    torch.testing.assert_close(mesh.vertices[hands], body.vertices[hands], atol=1e-5, rtol=0)
    assert character.mesh.vertices[:, 0].max() == pytest.approx(float(body.vertices[:, 0].max()), abs=0.003)
    assert features_of(mesh, character).expressions.offsets[ARKIT.index("jawOpen")].abs().max() > 0.01
    fingers = [CHARACTER[name] for name in FINGERS]
    assert mesh.weights[:, fingers].amax(0).min() > 0.5
    if kind == "smplx":
        np.testing.assert_allclose(mesh.joints[fingers] - mesh.joints[0], joints[fingers] - joints[0], atol=1e-4)
        np.testing.assert_allclose(mesh.weights[hands][:, fingers], arrays["weights"][hands, -30:], atol=2e-3)
