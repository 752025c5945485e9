"""The machine's cores, memory, threads and CUDA driver. None of this package imports torch."""
