# Periodic hills, learned from published stations at Re 10595 and 2800, and tested at Re 5600. It needs a GPU.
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
# Four runs side by side fill the card better than one, and average over 1,000 time units in all.
dns: {scheme: none, burn_in: 60, duration: 250, save_interval: 0.3, trajectories: {test: 4}}
les: {resolutions: [[64, 32, 16]], substeps: 12, wall_model: equilibrium}

models:
  # Each constant is fitted to the mean velocity alone, which is what the runs are ranked by.
  - &fitted
    name: smagorinsky
    closure: smagorinsky
    train_on: &both [training, re2800]
    posterior: {statistics: {friction_weight: 0}}
  - {<<: *fitted, name: vreman, closure: vreman}
  - {<<: *fitted, name: wale, closure: wale}
  - {<<: *fitted, name: amd, closure: amd}
  - {name: dynamic, closure: dynamic_smagorinsky}
  - name: local
    closure: local
    options: {wall_model: true}
    network_precision: bfloat16
    train_on: *both
    # The stiffness penalty keeps it stable at this longer step, which makes the training cheaper.
    posterior: {iterations: 3000, windows: 4, substeps: 6, statistics: {lookahead: 0.4, friction_weight: 0.1, stiffness_weight: 1}}
posterior:
  optimizer: muon
  learning_rate: 8.0e-3
  warmup: 20
  clip: 1.0e-5
  keep: average
  unroll: 3
  validate_every: 10000
  validation_windows: 2
  statistics: {burn_in: 40, duration: 150, skip: 2, target: mean_flow}

evaluation:
  # The next rung, of 7 million cells, would take longer than all the others together.
  ladder_cells: 4194304
  test_flows:
    - {name: re2800, flow: {reynolds: 2800}, worth: false}
    # Each closure takes over from the rough start itself, with no spin-up before it.
    - name: cold_starts
      dns: {burn_in: 0, duration: 2000, trajectories: {test: 5}}
      statistics: {burn_in: 100, duration: 1900}
      worth: false
    # Nothing is trained or tuned on this one.
    - {name: re5600, flow: {reynolds: 5600}, worth: false}
  profiles:
    - &stations {name: breuer, path: config/hills/stations_10595.csv, columns: {x: 1, y: 2, U: 3, V: 4, uu: 5, vv: 6, uv: 7}}
    - &wall {name: breuer, path: config/hills/wall_10595.csv, columns: {x: 1, wall_stress: 2}}
    - {<<: *stations, flow: re2800, path: config/hills/stations_2800.csv}
    - {<<: *wall, flow: re2800, path: config/hills/wall_2800.csv}
    - {<<: *stations, flow: cold_starts}
    - {<<: *wall, flow: cold_starts}
    - {<<: *stations, flow: re5600, path: config/hills/stations_5600.csv}
    - {<<: *wall, flow: re5600, path: config/hills/wall_5600.csv}
    # The training leaves out the fluctuations, whose gaps on so coarse a grid would outweigh the mean flow's.
    - &mean {name: mean_flow, path: config/hills/stations_10595.csv, columns: {x: 1, y: 2, U: 3}}
    - {<<: *wall, name: mean_flow}
    - {<<: *mean, flow: re2800, path: config/hills/stations_2800.csv}
    - {<<: *wall, name: mean_flow, flow: re2800, path: config/hills/wall_2800.csv}
