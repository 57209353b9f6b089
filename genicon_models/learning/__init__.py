"""Training a network, from simulated pairs to updated weights. Stores and Ray are left to `pipeline`."""
