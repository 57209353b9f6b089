"""The validated, frozen description of an experiment."""
