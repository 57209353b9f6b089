# yaml-language-server: $schema=schema.json
name: darcy
description: Darcy flow, -∇·(a ∇u) = f, through a square of unknown permeability a(x, y).

grid:
  x: {from: 0, to: 1, points: 32}
  y: {from: 0, to: 1, points: 32}

operator:
  a: exp(gp(sigma=1, length=0.3, over=[x, y]))

pair:
  f: gp(sigma=1, length=0.3, over=[x, y])

equation:                # u is 0 on all four sides
  kind: elliptic
  unknown: u
  diffusion: a
  source: f

tasks:
  forward: {condition: [f], qoi: [u]}

simulate: {operators: 20000, pairs: 12}
train: {minutes: 10}
report: {operators: 250}
