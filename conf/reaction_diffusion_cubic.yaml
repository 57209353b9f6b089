# yaml-language-server: $schema=schema.json
name: reaction_diffusion_cubic
description: Cubic reaction and diffusion, -0.1 a u'' + k u³ = c. The solution is drawn, and its source follows.

grid:
  x: {from: 0, to: 1, points: 101}

operator:
  u0: uniform(-1, 1)
  u1: uniform(-1, 1)
  a: uniform(0.5, 1.5)
  k: uniform(0.5, 1.5)

pair:
  free: {draw: "gp(sigma=1, length=0.5)", keep: false}

equation:
  kind: closed_form
  solutions:
    u: free + (1 - x)*(u0 - at(free, x=0)) + x*(u1 - at(free, x=1))
    c: -0.1*a*diff(u, x, 2) + k*u^3

tasks:
  forward: {condition: [c], qoi: [u]}
  inverse: {condition: [u], qoi: [c]}

simulate: {operators: 40000, pairs: 16}
