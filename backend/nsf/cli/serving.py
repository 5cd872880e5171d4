"""The command that Blender starts."""

import argparse

from nsf.cli.common import Commands, add_command


def add_commands(commands: Commands) -> None:
    add_command(commands, "serve", serve)


def serve(options: argparse.Namespace) -> None:
    """Answer the Blender add-on's requests on standard input and output."""
    from nsf.server import serve_standard_streams

    serve_standard_streams()
