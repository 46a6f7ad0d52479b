# One wall-modelled closure for every Reynolds number and grid, from published profiles. It needs a GPU.
# There is no DNS. Time is in turnovers, h / u_tau.
name: channel_modelled
checkpoint_seconds: 60
flow:
  dimension: 3
  lengths: [2pi, 2, pi]
  reynolds: 1000.5
  walls: {stretching: 0}
  forcing: {kind: constant_flux, options: {bulk_velocity: 19.99}}
  initial: {kind: channel}
dns: {scheme: none, burn_in: 15, duration: 40, save_interval: 0.012}
les: {resolutions: [[48, 16, 24], [64, 20, 32], [96, 32, 48]], substeps: 8, wall_model: equilibrium}

models:
  # A C_s of 0.11. The constant goes with the diagonal of a cube, so it is 0.11 / sqrt(3).
  - {name: smagorinsky, closure: smagorinsky, options: {constant: 0.0635}}
  - name: local
    closure: local
    options: {wall_model: true, backscatter: true}
    network_precision: bfloat16
    train_on: [training, re5200]
posterior:
  iterations: 1600
  optimizer: muon
  learning_rate: 4.0e-3
  keep: average
  warmup: 20
  clip: 1.0e-5
  windows: 1
  unroll: 2
  validate_every: 1600
  validation_windows: 1
  statistics: {burn_in: 4, duration: 8, skip: 4, friction_weight: 10}

evaluation:
  worth: false
  test_flows:
    - name: re5200
      flow: {reynolds: 5185.9, forcing: {options: {bulk_velocity: 24.104}}}
    # Nothing is trained or tuned on the flows from here on, or on the second of these grids.
    - name: re2000
      flow: {reynolds: 1994.8, forcing: {options: {bulk_velocity: 21.796}}}
      resolutions: [[64, 20, 32], [80, 24, 40], [96, 32, 48]]
    # No DNS reaches these. Their bulk velocities continue Lee and Moser's by a log law.
    - name: re1e4
      flow: {reynolds: 1.0e+4, forcing: {options: {bulk_velocity: 25.76}}}
      dns: {burn_in: 15, duration: 200, save_interval: 0.016}
      resolutions: [[64, 20, 32]]
    - name: re1e6
      flow: {reynolds: 1.0e+6, forcing: {options: {bulk_velocity: 37.36}}}
      dns: {burn_in: 15, duration: 200, save_interval: 0.012}
      resolutions: [[64, 20, 32]]
    - name: re1e8
      flow: {reynolds: 1.0e+8, forcing: {options: {bulk_velocity: 48.96}}}
      dns: {burn_in: 15, duration: 200, save_interval: 0.009}
      resolutions: [[64, 20, 32]]
  profiles:
    - &table
      name: lee_moser
      path: config/channels/lee_moser_1000.csv
      friction_reynolds: 1000.5
      columns: {y: 1, U: 2, u_rms: 3, v_rms: 4, w_rms: 5, uv: 6}
    - {<<: *table, flow: re2000, path: config/channels/lee_moser_2000.csv, friction_reynolds: 1994.8}
    - {<<: *table, flow: re5200, path: config/channels/lee_moser_5200.csv, friction_reynolds: 5185.9}
