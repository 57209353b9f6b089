# yaml-language-server: $schema=schema.json
name: conservation_laws
description: >-
  Scalar conservation laws u_t + f(u)_x = 0 with an unknown cubic flux, on a ring. Smooth waves steepen into shocks.

grid:
  t: {from: 0, to: 0.5, points: 6}
  x: {from: 0, to: 1, points: 100, periodic: true}

operator:                # α: drawn once per operator, and never shown to a model
  a: uniform(-1, 1)
  b: uniform(-1, 1)
  c: uniform(-1, 1)

pair:                    # drawn for each trajectory
  start:
    draw: periodic_gp(sigma=1, length=1, over=x)
    until: max(abs(start)) < 3
    keep: false          # it is the first frame of u

equation:
  kind: conservation_law
  unknown: u
  flux: ((a*u + b)*u + c)*u      # a u^3 + b u^2 + c u
  initial: start

views:                   # two neighbouring frames of a trajectory
  u: {of: u, frame: {t: 0}}
  u_next: {of: u, frame: {t: 1}}

tasks:
  forward: {condition: [u], qoi: [u_next], same_mean: {u_next: u}}
  reverse: {condition: [u_next], qoi: [u], same_mean: {u: u_next}}

simulate: {operators: 10000, pairs: 100}
train: {network: ring, questions: 2}
report: {operators: 200}      # each sample is a pass of the whole network
