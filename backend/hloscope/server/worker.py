"""A worker process: reads jobs from standard input and writes their answers to standard output."""

import gc
import os
import pickle
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any, BinaryIO, NamedTuple

from hloscope.views.problems import Problem, problem_of

HEADER = struct.Struct("<Q")  # the length of the pickle that follows


class Request(NamedTuple):
    ticket: int
    job: Callable[..., Any]
    arguments: tuple[Any, ...]


class End(NamedTuple):
    """Follows a job's result or, where the job is a generator, all that it yields."""

    problem: Problem | None = None


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(data)) + data


def _answer(request: Request, wanted: set[int], replies: BinaryIO, writing: threading.Lock) -> None:
    def send(item: object) -> None:
        data = framed((request.ticket, item))
        with writing:
            replies.write(data)
            replies.flush()

    try:
        result = request.job(*request.arguments)
        for item in result if isinstance(result, Generator) else [result]:
            if request.ticket not in wanted:
                break
            send(item)
        send(End())
    except Exception as error:
        problem = problem_of(error)
        if problem.kind == "bug":
            traceback.print_exc()
        send(End(problem))


def main() -> None:
    # Whatever native code prints must not end up among the answers.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle
    # Snapshots are millions of small, long-lived objects that the collector need not keep visiting.
    gc.set_threshold(200_000, 30, 100)
    import_module("hloscope.server.jobs")

    threads, writing = ThreadPoolExecutor(int(sys.argv[1])), threading.Lock()
    wanted: set[int] = set()
    while header := sys.stdin.buffer.read(HEADER.size):
        message = pickle.loads(sys.stdin.buffer.read(*HEADER.unpack(header)))
        if isinstance(message, Request):
            wanted.add(message.ticket)
            threads.submit(_answer, message, wanted, replies, writing)
        else:  # a ticket that nobody waits for any longer
            wanted.discard(message)
    os._exit(0)  # the server is gone, so do not wait for an endless loop
