"""What cloth does in poses that no capture showed: a coarse simulation, and the shape keys that stand in for it."""
