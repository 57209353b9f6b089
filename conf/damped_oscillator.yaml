# yaml-language-server: $schema=schema.json
name: damped_oscillator
description: One half of a damped oscillation from the other, with unknown damping.

grid:
  t: {from: 0, to: 0.99, points: 100}

operator:
  k: uniform(0, 2)

pair:
  amplitude: uniform(0.5, 1.5)
  period: uniform(0.1, 0.2)
  phase: uniform(0, 2*pi)

equation:
  kind: closed_form
  solutions:
    u: amplitude*sin(2*pi*t/period + phase)*exp(-k*t)

views:
  early: {of: u, range: {t: [0, 0.49]}}
  late: {of: u, range: {t: [0.5, 0.99]}}

tasks:
  forward: {condition: [early], qoi: [late]}
  inverse: {condition: [late], qoi: [early]}

simulate: {operators: 100000, pairs: 16}
