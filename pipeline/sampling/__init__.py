"""Batch prediction and its output files."""
