# yaml-language-server: $schema=schema.json
name: thermal
description: >-
  The temperature of a heated body that loses heat to the air around it. The operator is the rig with its sensor,
  and each pair is a run.

grid:
  t: {from: 0, to: 60, points: 31}

operator:
  resistance: log_uniform(0.15, 1.5)              # K/W
  time_constant: log_uniform(3, 60)               # minutes
  sensor_lag: log_uniform(0.2, 3)
  radiation: choice(0, uniform(0, 0.5))           # the extra share of heat that is lost at 100 K above the air
  repeatability: choice(0, uniform(0, 0.03))      # of the heating, from run to run
  sensor_noise: log_uniform(0.05, 1.5)

pair:
  # The heater is held, switched once or twice, ramped, or wanders.
  level: {draw: "100*uniform(0, 1)^1.3", keep: false}
  jump: {draw: "choice(0, uniform(0, 100)) - level", keep: false}
  first: {draw: "minimum(1, maximum(0, 0.5 + (t - uniform(0, max(t)))/2))", keep: false}
  second: {draw: "choice(0, 1)*minimum(1, maximum(0, 0.5 + (t - uniform(0, max(t)))/2))", keep: false}
  switched: {draw: "abs(choice(0, 1) - abs(first - second))", keep: false}
  switches: {draw: "choice(0, 1)", keep: false}
  steady:
    draw: >-
      choice(level, level, level + jump*abs(choice(0, 1) - t/max(t)),
      minimum(100, maximum(0, level + uniform(2, 30)*choice(gp(1, 3), gp(1, 10)))))
    keep: false
  heating: {draw: "where(switches, level + jump*switched, steady)", keep: false}
  # A log may not show when, between two readings, the switch came.
  power: where(switches*choice(0, 1), level + jump*(switched > 0.5), heating)
  ambient: uniform(5, 40) + choice(0, uniform(0, 2))*gp(1, 25)
  start: at(ambient, t=0) + choice(0, normal(0, 3), uniform(0, 60))
  efficiency: 1 + repeatability*normal(0, 1)

equation:
  kind: ode
  rates:
    body: (efficiency*resistance*heating - (body - ambient)*(1 + radiation*abs(body - ambient)/100))/time_constant
    temperature: (body - temperature)/sensor_lag
  initial: {body: start, temperature: start}
  interpolation: linear

observe:
  temperature: {noise_per_point: sensor_noise}
  start: start + choice(0, sensor_noise)*normal(0, 1)
  ambient: {noise_per_point: "choice(0, uniform(0, 0.3))"}

units: {t: min, power: W, ambient: °C, start: °C, temperature: °C}

tasks:
  forward: {condition: [power, ambient, start], qoi: [temperature]}

simulate: {operators: 150000, pairs: 12}
train: {network: least_squares, depth: 2, demos: 8, minutes: 20}
report: {observables: [max(temperature)]}
