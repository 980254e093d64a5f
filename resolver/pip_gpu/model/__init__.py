"""What all parts speak of: CUDA, builds and their facts, and reasons."""
