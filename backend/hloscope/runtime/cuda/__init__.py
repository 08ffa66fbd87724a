"""The GPU, through pycuda. Nothing outside this package imports a CUDA library."""
