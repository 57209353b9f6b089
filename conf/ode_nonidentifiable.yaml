# yaml-language-server: $schema=schema.json
name: ode_nonidentifiable
description: The ODE u' = η₁ η₃ c u + η₂, in which no data can tell η₁ from η₃.

grid:
  t: {from: 0, to: 0.98, points: 50}

operator:
  eta1: uniform(sqrt(0.5), sqrt(1.5))
  eta2: uniform(-1, 1)
  eta3: uniform(sqrt(0.5), sqrt(1.5))

pair:
  c: gp(sigma=1, length=0.5)
  u0: uniform(-1, 1)

equation:
  kind: ode
  rates:
    u: eta1*eta3*c*u + eta2
  initial: {u: u0}
  method: euler          # one step between grid points, as in the published data

tasks:
  forward: {condition: [c, u0], qoi: [u]}
  inverse: {condition: [u], qoi: [c]}

simulate: {operators: 100000, pairs: 16}
train: {network: least_squares, exact_demos: true, minutes: 10}
