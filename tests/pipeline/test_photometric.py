from dataclasses import replace

import torch

from nsf.capture.reading import open_capture
from nsf.pipeline.learning import learn, plan_run
from nsf.pipeline.photometric import on_photos


@torch.no_grad()
def test_stills_of_rough_depth_are_put_on_their_photos_and_sharp_depth_is_left_alone(tiny_captures, tiny_fused, coarse):
    learned = learn(plan_run(coarse, torch.device("cpu"), 1), {0: tiny_fused}, coarse)[0]
    capture, fused = open_capture(tiny_captures[0]), learned.fused
    assert on_photos(learned, capture, coarse) is learned
    states = fused.track.states.clone()
    states[:, 0, 0] += torch.tensor([0.012, -0.012, 0.012, -0.012])
    rough = replace(fused.observations, views=[replace(view, slack=1) for view in fused.observations.views])
    beside = replace(fused, observations=rough, track=replace(fused.track, states=states))
    found = on_photos(replace(learned, fused=beside), capture, coarse).fused
    assert found.track.photometric and found.surface.vertices[:, 1].min() == 0
    assert (found.track.states - fused.track.states)[:, 0, 0].abs().mean() < 0.006
