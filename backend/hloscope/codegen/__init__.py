"""From kernel plans to LLVM IR, written once for the GPU, its simulator and the CPU."""
