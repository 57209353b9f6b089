"""Data sets that users already have, as stores."""
