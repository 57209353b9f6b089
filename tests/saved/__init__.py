"""Stores, checkpoints and models as each format version saved them.

After raising a format version, add its archive with `python -m tests.saved NAME`. Never rewrite an earlier one.
"""
