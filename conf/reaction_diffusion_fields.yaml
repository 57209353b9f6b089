# yaml-language-server: $schema=schema.json
name: reaction_diffusion_fields
description: Reaction and diffusion, -0.1 a u'' + k u = c, where the rate k(x) and the source c(x) are both random.

grid:
  x: {from: 0, to: 1, points: 101}

operator:
  a: uniform(0.5, 1.5)
  k: softplus(gp(sigma=1, length=0.5))     # positive, so that a solution exists
  u0: uniform(-1, 1)
  u1: uniform(-1, 1)

pair:
  c: gp(sigma=1, length=0.5)

equation:
  kind: boundary_value
  unknown: u
  residual: -0.1*a*u_xx + k*u - c
  left: u0
  right: u1

tasks:
  forward: {condition: [c], qoi: [u]}
  inverse: {condition: [u], qoi: [c]}

simulate: {operators: 40000, pairs: 16}
