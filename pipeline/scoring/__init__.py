"""Accuracy, calibration, and the quantities users ask about."""
