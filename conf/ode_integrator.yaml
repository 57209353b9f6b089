# yaml-language-server: $schema=schema.json
name: ode_integrator
description: An ODE that integrates its control, u' = a c + b.

grid:
  t: {from: 0, to: 0.98, points: 50}

operator:
  a: uniform(0.5, 1.5)
  b: uniform(-1, 1)

pair:
  c: gp(sigma=1, length=0.5)
  u0: uniform(-1, 1)

equation:
  kind: ode
  rates:
    u: a*c + b
  initial: {u: u0}
  method: euler          # one step between grid points, as in the published data

tasks:
  forward: {condition: [c, u0], qoi: [u]}
  inverse: {condition: [u], qoi: [c]}

simulate: {operators: 100000, pairs: 16}
