# yaml-language-server: $schema=schema.json
name: reaction_diffusion_linear
description: Reaction and diffusion, -0.05 a u'' + k u = c, between the rate k(x) and the solution.

grid:
  x: {from: 0, to: 1, points: 101}

operator:
  u0: uniform(-1, 1)
  u1: uniform(-1, 1)
  a: uniform(0.5, 1.5)
  c: uniform(-2, 2)

pair:
  k: softplus(gp(sigma=1, length=0.5))

equation:
  kind: boundary_value
  unknown: u
  residual: -0.05*a*u_xx + k*u - c
  left: u0
  right: u1

tasks:
  forward: {condition: [k], qoi: [u]}
  inverse: {condition: [u], qoi: [k]}

simulate: {operators: 40000, pairs: 16}
