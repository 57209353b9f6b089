"""Priors, solvers and observation models: arrays in, arrays out."""
