# yaml-language-server: $schema=schema.json
name: conservation_any_flux
description: >-
  Scalar conservation laws u_t + f(u)_x = 0 on a ring, with any smooth flux: its slope is a Gaussian process in u.

grid:
  t: {from: 0, to: 1.5, points: 16}        # five demos, the question, and ten steps beyond it
  x: {from: 0, to: 1, points: 100, periodic: true}
  v: {from: -3.2, to: 3.2, points: 48}     # the values that u may take

operator:
  amplitude: log_uniform(0.3, 2.5)
  length: log_uniform(0.25, 2.5)
  speed: gp(sigma=amplitude, length=length, over=v)
  f: antiderivative(speed, v)

pair:
  start:
    draw: periodic_gp(sigma=1, length=1, over=x)
    until: max(abs(start)) < 3
    keep: false
  delay: uniform(0, 0.1)

equation:
  kind: conservation_law
  unknown: u
  flux: at(f, v=u)
  initial: start
  warm_up: delay
  wave_range: [-3, 3]

views:
  u: {of: u, frame: {t: 0}}
  u_next: {of: u, frame: {t: 1}}

tasks:
  forward: {condition: [u], qoi: [u_next], same_mean: {u_next: u}, demos_from: either}

simulate: {operators: 12000, pairs: 7}
train: {network: ring, questions: 2, learning_rate: 3e-3}
report: {operators: 200}      # each sample is a pass of the whole network
