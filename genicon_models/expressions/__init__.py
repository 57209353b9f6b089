"""The language of configs and of observables."""
