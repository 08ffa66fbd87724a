"""A real server on a loopback port, and what its tests have in common."""

import os
from contextlib import contextmanager

import httpx
import pytest

from hloscope.server.guard import Access
from hloscope.server.serving import Server

TOKEN = "test-token"

NEGATE = """HloModule negate
ENTRY main {
  x = f32[2,3] parameter(0)
  ROOT y = f32[2,3] negate(x)
}
"""

WRONG_SHAPES = """HloModule wrong
ENTRY main {
  x = f32[8,16] parameter(0)
  bias = f32[16] parameter(1)
  ROOT y = f32[8,16] add(x, bias)
}
"""

CUSTOM_CALL = """HloModule custom
ENTRY main {
  x = f32[4] parameter(0)
  ROOT y = f32[4] custom-call(x), custom_call_target="my_kernel"
}
"""

ENDLESS = """HloModule endless
body {
  a = f32[] parameter(0)
  ROOT b = f32[] cosine(a)
}
condition {
  c = f32[] parameter(0)
  limit = f32[] constant(2)
  ROOT more = pred[] compare(c, limit), direction=LT
}
ENTRY main {
  x = f32[] parameter(0)
  ROOT loop = f32[] while(x), condition=condition, body=body
}
"""


@contextmanager
def serving(home, seconds=120, **access):
    server = Server(Access(TOKEN, **access), home, seconds=seconds)
    server.start()
    try:
        yield server
    finally:
        server.stop()


def client_of(server):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return httpx.Client(base_url=server.origin, headers=headers, timeout=120, trust_env=False)


def require(found, reason):
    """Skip for want of a tool on a user's machine, but never in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found
