# yaml-language-server: $schema=schema.json
name: poisson_random_boundary
description: Poisson's equation -u'' = k, whose right boundary value wanders from one solution to the next.

grid:
  x: {from: 0, to: 1, points: 101}

operator:
  u0: uniform(-1, 1)
  u_r: uniform(-1, 1)

pair:
  k: softplus(gp(sigma=1, length=0.5))
  u1: uniform(u_r - 0.1, u_r + 0.1)

equation:
  kind: boundary_value
  unknown: u
  residual: -u_xx - k
  left: u0
  right: u1

tasks:
  forward: {condition: [k], qoi: [u]}

simulate: {operators: 40000, pairs: 16}
train: {network: least_squares, weight_decay: 0.05, minutes: 10}
