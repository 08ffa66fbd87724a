"""Child processes that exchange pickles with their parent over standard input and output.

Not multiprocessing, whose children would run the user's script again.
"""

import os
import pickle
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, BinaryIO

HEADER = struct.Struct("<Q")  # the length of the pickle that follows


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(data)) + data


def command(main: Callable[[], None]) -> list[str]:
    """Runs `main` in a new interpreter, which falls back on the import path of this one."""
    # Made absolute here, since the child may start in another folder.
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    first = [os.path.abspath(each) for each in given if each]
    last = [each for each in sys.path if os.path.isabs(each)]
    start = f"import sys; sys.path[:] = {first!r} + sys.path + {last!r}"
    call = f"from {main.__module__} import {main.__name__}; {main.__name__}()"
    return [sys.executable, "-P", "-c", f"{start}; {call}"]


def received(stream: IO[bytes]) -> Any:
    """The next message. Raises EOFError if the other process has ended."""
    header = stream.read(HEADER.size)
    if len(header) == HEADER.size:
        (size,) = HEADER.unpack(header)
        if len(data := stream.read(size)) == size:
            return pickle.loads(data)
    raise EOFError


def requests() -> Iterator[Any]:
    """In the child: the parent's messages."""
    with suppress(EOFError):
        while True:
            yield received(sys.stdin.buffer)


def claim_stdout() -> BinaryIO:
    """In the child: the stream for replies. What native code prints goes to standard error."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return replies
