"""What the machine offers: cores, memory, threads and the CUDA driver. None of it imports torch."""
