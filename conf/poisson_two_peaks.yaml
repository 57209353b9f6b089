# yaml-language-server: $schema=schema.json
name: poisson_two_peaks
description: Poisson's equation -u'' = ±k. Each load pushes up or, three times in ten, down, and no demo can say which.

grid:
  x: {from: 0, to: 1, points: 101}

constants:
  chance_up: 0.7

operator:
  u0: uniform(-1, 1)
  u1: uniform(-1, 1)

pair:
  k: 4 * softplus(gp(sigma=1, length=0.5))
  s: 2 * (uniform(0, 1) < chance_up) - 1

equation:
  kind: boundary_value
  unknown: u
  residual: -u_xx - s*k
  left: u0
  right: u1

tasks:
  forward: {condition: [k], qoi: [u]}

simulate: {operators: 100000, pairs: 16}
train: {depth: 2, minutes: 5}
