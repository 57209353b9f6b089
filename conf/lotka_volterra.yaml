# yaml-language-server: $schema=schema.json
name: lotka_volterra
description: Predators and their prey, with four unknown rates and a harvest of the prey that varies in time.

grid:
  t: {from: 0, to: 8, points: 81}

operator:
  growth: uniform(0.5, 1.5)
  predation: uniform(0.5, 1.5)
  conversion: uniform(0.5, 1.5)
  death: uniform(0.5, 1.5)

pair:
  prey0: uniform(0.5, 2)
  predators0: uniform(0.5, 2)
  harvest: 0.4*sigmoid(gp(sigma=1.5, length=2))

equation:
  kind: ode
  rates:
    prey: prey*(growth - harvest - predation*predators)
    predators: predators*(conversion*prey - death)
  initial: {prey: prey0, predators: predators0}

tasks:
  forward: {condition: [prey0, predators0, harvest], qoi: [prey, predators]}

simulate: {operators: 60000, pairs: 16}
train: {minutes: 10}
