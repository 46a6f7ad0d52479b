# Periodic hills at Re 10595, learned from published stations and tested at Re 5600 too. It needs a GPU.
# There is no DNS. Lengths are in heights of the hill, and velocities in the bulk velocity over its crest.
name: hills
checkpoint_seconds: 60
flow:
  dimension: 3
  lengths: [9, 3.036, 4.5]
  reynolds: 10595
  walls: true
  solid: periodic_hill
  # The mean over the whole box, of which the gap over the crest is 2.036 / 3.036.
  forcing: {kind: constant_flux, options: {bulk_velocity: 0.67062}}
  initial: {kind: channel}
dns: {scheme: none, burn_in: 100, duration: 1000, save_interval: 0.3}
les: {resolutions: [[64, 32, 16]], substeps: 7, wall_model: equilibrium}

models:
  - {name: smagorinsky, closure: smagorinsky, options: {constant: 0.0635}}
  - {name: local, closure: local, options: {wall_model: true}, network_precision: bfloat16}
posterior:
  iterations: 600
  optimizer: muon
  learning_rate: 8.0e-3
  warmup: 20
  clip: 1.0e-5
  keep: average
  windows: 1
  unroll: 3
  validate_every: 600
  validation_windows: 1
  statistics: {burn_in: 40, duration: 150, skip: 4, lookahead: 2, friction_weight: 0.3, target: mean_flow}

evaluation:
  statistics: {burn_in: 100, duration: 1000}
  test_flows:
    # Nothing is trained or tuned on this one.
    - {name: re5600, flow: {reynolds: 5600}}
  profiles:
    - {name: breuer, path: config/hills/stations_10595.csv, columns: {x: 1, y: 2, U: 3, V: 4, uu: 5, vv: 6, uv: 7}}
    - {name: breuer, path: config/hills/wall_10595.csv, columns: {x: 1, wall_stress: 2}}
    # The training leaves out the fluctuations, whose gaps on so coarse a grid would outweigh the mean flow's.
    - {name: mean_flow, path: config/hills/stations_10595.csv, columns: {x: 1, y: 2, U: 3}}
    - {name: mean_flow, path: config/hills/wall_10595.csv, columns: {x: 1, wall_stress: 2}}
    - {name: breuer, flow: re5600, path: config/hills/stations_5600.csv, columns: {x: 1, y: 2, U: 3, V: 4, uu: 5, vv: 6, uv: 7}}
    - {name: breuer, flow: re5600, path: config/hills/wall_5600.csv, columns: {x: 1, wall_stress: 2}}
