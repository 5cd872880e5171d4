"""An animator's controls: a Rigify rig of its own, which the avatar's bones follow by constraints.

The avatar's armature and skin stay as they are, and only turn as the controls do. So the clothes, baking and exports
see plain joint rotations, and the controls can go again.
"""
