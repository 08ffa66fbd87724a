"""A script that reads StableHLO or an HloModuleProto and writes HLO text, or why it cannot.

It imports neither jax nor hloscope, so that it starts quickly.
"""

import sys
from importlib import import_module
from importlib.util import find_spec


def convert(form: str, data: bytes) -> str:
    core = import_module("jaxlib._jax")
    xla = import_module("jaxlib._hlo") if find_spec("jaxlib._hlo") else core  # older: one module
    if form == "stablehlo":
        computation = core.mlir.mlir_module_to_xla_computation(data)
        data = computation.as_serialized_hlo_module_proto()
    options = xla.HloPrintOptions()
    options.print_large_constants = True
    return str(xla.HloModule.from_serialized_hlo_module_proto(data).to_string(options))


if __name__ == "__main__":
    try:
        text, status = convert(sys.argv[1], sys.stdin.buffer.read()), 0
    except Exception as error:
        text, status = str(error), 1
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.exit(status)
