from dataclasses import replace

import pytest
import torch

from nsf.avatar.rig import Rig
from nsf.body.model import built_in_body
from nsf.body.skeleton import CHARACTER, SIDES, SMPL, TWISTS
from nsf.body.skinning import strongest_weights
from nsf.body.volume import volume_keys, volume_weights
from nsf.character.armpits import Armpit
from nsf.character.joints import twist_joints, with_twists
from nsf.geometry.mesh import subdivide, vertex_normals
from scripts.benchmarks.limbs import area_kept, wing

BODY = replace(built_in_body(), weights=strongest_weights(built_in_body().weights))
JOINTS = torch.cat([BODY.joints[list(CHARACTER.body_joints[: -len(TWISTS)])], twist_joints(BODY.joints)])


def rigged(mesh):
    keys = volume_keys(mesh.vertices, mesh.weights, mesh.joints)
    return Rig(mesh.joints, mesh.vertices, mesh.faces, mesh.weights, keys, volume_weights, skeleton=mesh.skeleton)


def test_twists_only_share_out_the_limbs_weights():
    mesh = with_twists(BODY, JOINTS)
    assert (mesh.weights > 0).sum(1).max() <= 4 and mesh.weights.min() >= 0
    assert torch.allclose(mesh.weights.sum(1), torch.tensor(1.0), atol=1e-5)
    assert (mesh.on_body_joints().weights - BODY.weights).abs().max() < 0.05
    assert mesh.weights[:, -len(TWISTS) :].amax(0).min() > 0.8


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(("limb", "degrees"), [("forearm", 130), ("forearm", -130), ("upper arm", 110), ("thigh", -80)])
def test_a_rolled_limb_keeps_its_sections(limb, degrees, side):
    assert area_kept(rigged(with_twists(BODY, JOINTS)), limb, side, degrees) > 0.75


def test_without_twists_a_wrist_is_wrung_thin():
    assert area_kept(rigged(BODY), "forearm", "left", 130) < 0.4


def test_the_volume_keys_do_not_swell_what_a_twist_joint_holds():
    rig, pose = rigged(with_twists(BODY, JOINTS)), torch.zeros(1, len(SMPL), 3)
    shoulder = SMPL["left_shoulder"]
    axis = torch.nn.functional.normalize(JOINTS[SMPL["left_elbow"]] - JOINTS[shoulder], dim=0)
    pose[0, shoulder] = 1.6 * axis
    before, after = (
        torch.linalg.cross(each - JOINTS[shoulder], axis[None]).norm(dim=1)
        for each in (rig.vertices, rig.posed(pose, JOINTS[:1])[0])
    )
    assert (after - before).abs().max() < 0.002


def test_the_captured_pose_keeps_its_surface():
    poses = 0.4 * torch.randn(1, len(SMPL), 3, generator=torch.Generator().manual_seed(0))
    before, after = (rigged(each).posed(poses, JOINTS[:1]) for each in (BODY, with_twists(BODY, JOINTS, poses)))
    assert (after - before).norm(dim=2).max() < 2e-4


def test_a_loose_armpit_is_pulled_taut_only_above_the_captured_arms():
    fine, faces = subdivide(torch.cat([BODY.vertices, BODY.weights], 1), BODY.faces)
    vertices = fine[:, :3] + 0.025 * vertex_normals(fine[:, :3], faces)
    mesh = replace(BODY, vertices=vertices, faces=faces, weights=strongest_weights(fine[:, 3:]))
    captured = torch.zeros(1, len(SMPL), 3)
    captured[0, SMPL.pair("shoulder"), 2] = torch.tensor([-1.1, 1.1])
    armpits, loose = [Armpit.of(mesh, captured, side) for side in range(2)], rigged(mesh)
    encoders = volume_weights, *(armpit.weights for armpit in armpits)
    keys = torch.cat([loose.keys, *(armpit.keys(mesh) for armpit in armpits)])
    taut = replace(loose, keys=keys, encoder=lambda turns: torch.cat([each(turns) for each in encoders], 1))
    torch.testing.assert_close(taut.shaped(captured), loose.shaped(captured))
    for side in SIDES:
        assert wing(taut, side) < 0.5 * wing(loose, side) and wing(loose, side) > 0.02
