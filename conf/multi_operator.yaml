# yaml-language-server: $schema=schema.json
name: multi_operator
description: >-
  Fourteen kinds of one-dimensional problem at once: three ODEs, a damped oscillator and three boundary value problems,
  each forward and inverse. The model works out from the demos which it faces.

grid:                    # each function's own domain is stretched onto this one
  x: {from: 0, to: 1, points: 101}

equation:
  kind: mixture
  variables: {given: [x], number: [], answer: [x]}
  members:               # a variable that a member does not fill is 0
    integrator_forward: {config: ode_integrator, fills: {given: c, number: u0, answer: u}}
    integrator_inverse: {config: ode_integrator, fills: {given: u, answer: c}}
    bilinear_ode_forward: {config: ode, fills: {given: c, number: u0, answer: u}}
    bilinear_ode_inverse: {config: ode, fills: {given: u, answer: c}}
    linear_ode_forward: {config: ode_linear, fills: {given: c, number: u0, answer: u}}
    linear_ode_inverse: {config: ode_linear, fills: {given: u, answer: c}}
    oscillator_forward: {config: damped_oscillator, fills: {given: early, answer: late}}
    oscillator_inverse: {config: damped_oscillator, fills: {given: late, answer: early}}
    poisson_forward: {config: poisson, fills: {given: c, answer: u}}
    poisson_inverse: {config: poisson, fills: {given: u, answer: c}}
    linear_reaction_forward: {config: reaction_diffusion_linear, fills: {given: k, answer: u}}
    linear_reaction_inverse: {config: reaction_diffusion_linear, fills: {given: u, answer: k}}
    cubic_reaction_forward: {config: reaction_diffusion_cubic, fills: {given: c, answer: u}}
    cubic_reaction_inverse: {config: reaction_diffusion_cubic, fills: {given: u, answer: c}}

tasks:
  forward: {condition: [given, number], qoi: [answer]}

simulate: {operators: 40000, pairs: 16}      # of each config
train: {network: least_squares, depth: 2, minutes: 60}
