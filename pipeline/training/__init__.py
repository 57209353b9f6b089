"""Data-parallel training on Ray Train, with checkpoints."""
