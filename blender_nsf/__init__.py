"""The Blender add-on. It uses bpy and numpy; whatever needs torch happens in the backend's process."""


def register() -> None:
    from . import live, ui

    ui.register()
    live.register()


def unregister() -> None:
    from . import live, ui

    live.unregister()
    ui.unregister()
