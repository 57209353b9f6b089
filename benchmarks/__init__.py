"""Measurements of speed and calibration. Each module runs as a script."""
