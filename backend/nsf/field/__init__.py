"""The neural surface field: offsets for any pose, on any mesh."""
