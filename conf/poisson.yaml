# yaml-language-server: $schema=schema.json
name: poisson
description: Poisson's equation u'' = c with unknown boundary values, seen exactly.

grid:
  x: {from: 0, to: 1, points: 101}

operator:
  u0: uniform(-1, 1)
  u1: uniform(-1, 1)

pair:
  c: gp(sigma=2, length=0.5)

equation:
  kind: boundary_value
  unknown: u
  residual: u_xx - c
  left: u0
  right: u1

tasks:
  forward: {condition: [c], qoi: [u]}
  inverse: {condition: [u], qoi: [c]}

simulate: {operators: 40000, pairs: 16}
