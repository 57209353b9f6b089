# yaml-language-server: $schema=schema.json
name: poisson_paper
description: The noisy Poisson problem with the paper's own network, objective, optimisers and data size. It needs GPUs.

grid:
  x: {from: 0, to: 1, points: 25}

constants:
  sigma: 0.1

operator:
  u0: uniform(-1, 1)
  u1: uniform(-1, 1)

pair:
  k: softplus(gp(sigma=1, length=0.5))

equation:
  kind: boundary_value
  unknown: u
  residual: -u_xx - k
  left: u0
  right: u1

observe:
  u: u + normal(0, sigma)

tasks:
  forward: {condition: [k], qoi: [u]}

simulate: {operators: 111, pairs: 10}   # 100 of them are for training: 1,000 pairs

train:
  network: decoder       # Table 3
  width: 128
  depth: 6
  objective: kl          # equation 32, with the optimisers of Table 4
  lipschitz: 10          # ours: the paper does not give it
  learning_rate: 2.0e-5
  steps: 100000
  batch: 64
  questions: 1
  precision: float32
