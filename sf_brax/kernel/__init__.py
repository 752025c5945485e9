"""A compiler from per-agent JAX functions to SIMD and CUDA kernels. It knows nothing of RL."""
