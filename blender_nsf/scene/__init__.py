"""Plain functions on Blender's data. They know nothing of the backend or the interface."""
