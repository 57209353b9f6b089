# yaml-language-server: $schema=schema.json
name: reaction_diffusion
description: Reaction and diffusion, -0.05 a u'' + k u = c, with an unknown rate k(x) and u seen at noisy, scattered points.

grid:
  x: {from: 0, to: 1, points: 101}

operator:
  k: softplus(gp(sigma=1, length=0.5))

pair:
  u0: uniform(-1, 1)
  u1: uniform(-1, 1)
  a: uniform(0.5, 1.5)
  c: uniform(-2, 2)

equation:
  kind: boundary_value
  unknown: u
  residual: -0.05*a*u_xx + k*u - c
  left: u0
  right: u1

observe:
  u: {noise_per_point: 0.1, points: [40, 50]}

tasks:
  forward: {condition: [u0, u1, a, c], qoi: [u]}

simulate: {operators: 100000, pairs: 16}
train: {network: least_squares, depth: 2, questions: 8, learning_rate: 0.01, minutes: 20}
