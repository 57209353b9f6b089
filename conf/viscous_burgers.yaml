# yaml-language-server: $schema=schema.json
name: viscous_burgers
description: Burgers' equation u_t + (u²/2)_x = ν u_xx on a ring, with unknown viscosity.

grid:
  t: {from: 0, to: 0.5, points: 6}
  x: {from: 0, to: 1, points: 128, periodic: true}

operator:
  nu: log_uniform(0.01, 0.1)

pair:
  start:
    draw: periodic_gp(sigma=0.7, length=1, over=x)
    until: max(abs(start)) < 2
    keep: false

equation:
  kind: conservation_law
  unknown: u
  flux: u^2/2
  viscosity: nu
  initial: start

views:
  u: {of: u, frame: {t: 0}}
  u_next: {of: u, frame: {t: 1}}

tasks:
  forward: {condition: [u], qoi: [u_next], same_mean: {u_next: u}}

simulate: {operators: 10000, pairs: 16}
