# Scalars, ranges, several tasks and several QoIs: what the shipped configs leave unused.
grid:
  x: {from: 0, to: 2, points: 21}
operator:
  stiffness: uniform(1, 2)
pair:
  load: gp(sigma=1, length=1)
  ambient: normal(300, 2)
equation: {kind: boundary_value, unknown: u, residual: -stiffness*u_xx - load, left: ambient, right: 300}
observe:
  peak: max(u)
views:
  near: {of: u, range: {x: [0, 0.9]}}
  far: {of: u, range: {x: [1, 2]}}
units: {x: m, u: K}
tasks:
  forward: {condition: [load, ambient], qoi: [u, peak]}
  extend: {condition: [near], qoi: [far]}
simulate: {operators: 300, pairs: 8}
