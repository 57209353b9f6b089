# yaml-language-server: $schema=schema.json
name: pharmacokinetics
description: >-
  A drug's concentration in plasma after one oral dose. The operator is the drug, and each pair is a subject
  with effects of its own.

grid:
  t: [0, 0.1, 0.17, 0.25, 0.375, 0.5, 0.75, 1, 1.25, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 18,
      21, 24, 28, 32, 36, 42, 48]

# The ranges are those usual for small molecules taken by mouth. None is fitted to a data set.
operator:
  typical_dose: log_uniform(0.5, 30)
  typical_volume: log_uniform(0.1, 5)             # L/kg, over the share that is absorbed
  half_life: log_uniform(1, 60)
  typical_absorption: log_uniform(0.2, 5)         # per hour
  typical_lag: choice(0, uniform(0, 0.6))
  erratic: uniform(0, 0.6)                        # gastric emptying, while the drug is still being absorbed
  dose_power: choice(1, uniform(0.4, 1.2))        # exposure is often not in proportion to the dose by weight
  washout: choice(1000, log_uniform(12, 96))      # hours since an earlier dose, in those who had one
  fast_share: choice(0, uniform(0.2, 0.8))        # of a second compartment's distribution phase
  fast_ratio: log_uniform(3, 15)
  # Between subjects, as the standard deviation of a logarithm.
  dose_spread: choice(0, uniform(0, 0.3), uniform(0, 0.7))
  volume_spread: uniform(0.05, 0.4)
  clearance_spread: uniform(0.1, 0.5)
  absorption_spread: uniform(0.2, 0.9)
  # The assay's errors: a share of each value, and a share of the typical dose over the typical volume.
  relative_error: log_uniform(0.04, 0.25)
  background: log_uniform(0.001, 0.03)

pair:
  dose: typical_dose*exp(dose_spread*normal(0, 1))
  size: exp(volume_spread*normal(0, 1))           # moves volume and clearance together
  elimination: log(2)/half_life*exp(clearance_spread*normal(0, 1))/sqrt(size)
  absorption: typical_absorption*exp(absorption_spread*normal(0, 1))
  lag: typical_lag*log_normal(0, 0.4)
  since: {draw: "maximum(t - lag, 0)", keep: false}
  fast: {draw: fast_ratio*elimination, keep: false}
  slow_phase: {draw: (exp(-elimination*since) - exp(-absorption*since))/(1 - elimination/absorption), keep: false}
  fast_phase: {draw: (exp(-fast*since) - exp(-absorption*since))/(1 - fast/absorption), keep: false}
  irregular: {draw: "exp(erratic*gp(1, 0.4)*exp(-absorption*since/2))", keep: false}
  carried: {draw: "choice(0, 1)*exp(-elimination*(t + maximum(washout, 3*half_life)))", keep: false}

equation:
  kind: closed_form
  solutions:
    conc: >-
      typical_dose*(dose/typical_dose)^dose_power/(typical_volume*size)
      *((1 - fast_share)*(slow_phase*irregular + carried) + fast_share*fast_phase*irregular)

observe:
  conc:
    value: >-
      maximum(0, conc*exp(relative_error*normal(0, 1, over=t))
      + background*typical_dose/typical_volume*normal(0, 1, over=t))
    points: [6, 22]

units: {t: h, dose: mg/kg, conc: mg/L}
bounds: {conc: {from: 0}}
log_above: {dose: 0.01, conc: 0.2}

tasks:
  forward: {condition: [dose], qoi: [conc]}

simulate: {operators: 400000, pairs: 16}
train: {demos: 12, minutes: 20}
report: {observables: [max(conc), "integral(conc, t)"]}
