# yaml-language-server: $schema=schema.json
name: poisson_noisy
description: >-
  Poisson's equation -u'' = k with unknown boundary values. Each measured curve is off by one random offset.

grid:
  x: {from: 0, to: 1, points: 101}

constants:
  sigma: 0.1

operator:                # α: drawn once per operator, and never shown to a model
  u0: uniform(-1, 1)
  u1: uniform(-1, 1)

pair:                    # drawn for each pair
  k: softplus(gp(sigma=1, length=0.5))

equation:
  kind: boundary_value
  unknown: u
  residual: -u_xx - k
  left: u0
  right: u1

observe:                 # what is measured, and stored
  u: u + normal(0, sigma)

tasks:
  forward: {condition: [k], qoi: [u]}

simulate: {operators: 40000, pairs: 16}
train: {network: least_squares, weight_decay: 0.05, minutes: 3}
