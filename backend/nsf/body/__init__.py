"""The body in SMPL's layout: its skeleton, shape space and skinning."""
