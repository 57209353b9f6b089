# yaml-language-server: $schema=schema.json
name: ode
description: An ODE with a control, u' = γ₁ c u + γ₂.

grid:
  t: {from: 0, to: 0.98, points: 50}

operator:
  gamma1: uniform(0.5, 1.5)
  gamma2: uniform(-1, 1)

pair:
  c: gp(sigma=1, length=0.5)
  u0: uniform(-1, 1)

equation:
  kind: ode
  rates:
    u: gamma1*c*u + gamma2
  initial: {u: u0}
  method: euler          # one step between grid points, as in the published data

tasks:
  forward: {condition: [c, u0], qoi: [u]}
  inverse: {condition: [u], qoi: [c]}

simulate: {operators: 100000, pairs: 16}
train: {network: least_squares, exact_demos: true, minutes: 10}
