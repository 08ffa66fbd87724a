"""Where instructions come from in the user's program."""

from typing import NamedTuple


class StackFrames(NamedTuple):
    """The four tables after a module's header: each row's text, without its number."""

    file_names: tuple[str, ...]
    function_names: tuple[str, ...]
    file_locations: tuple[str, ...]
    frames: tuple[str, ...]


TABLE_NAMES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
