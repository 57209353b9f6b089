# yaml-language-server: $schema=schema.json
name: flux_tanh
description: A test for models of conservation laws, with the fixed flux tanh(u) and demos from one trajectory.

grid:
  t: {from: 0, to: 1.5, points: 16}        # five demos, the question, and ten steps beyond it
  x: {from: 0, to: 1, points: 100, periodic: true}

pair:
  start:
    draw: periodic_gp(sigma=1, length=1, over=x)
    until: max(abs(start)) < 3
    keep: false
  delay: uniform(0, 0.1)

equation:
  kind: conservation_law
  unknown: u
  flux: tanh(u)
  initial: start
  warm_up: delay
  wave_range: [-3, 3]
  time_step: 0.0005

views:
  u: {of: u, frame: {t: 0}}
  u_next: {of: u, frame: {t: 1}}

tasks:
  forward: {condition: [u], qoi: [u_next], same_mean: {u_next: u}, demos_from: one_trajectory}

simulate: {operators: 500, pairs: 1}
