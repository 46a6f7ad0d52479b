# One local closure for mean flows, flat cells and laminar flow. It needs a GPU for a few minutes.
name: robust_3d
flow:
  dimension: 3
  lengths: 2pi
  reynolds: 400
  forcing: {kind: band, options: {power: 0.1, lowest: 1, highest: 2}}
  initial: {peak_wavenumber: 4, energy: 0.5}
dns:
  scheme: spectral
  resolution: 128
  store_resolution: [64, 32, 32]
  burn_in: 5
  duration: 8
  save_interval: 0.05
  trajectories: {train: 2, valid: 1, test: 1}
les: {resolutions: [32, &flat [64, 32, 16]], substeps: 2}
prior: {iterations: 800, batch_size: 1, optimizer: muon, learning_rate: 1.5e-2, warmup: 20, clip: 1, projected: true, augment: true}
posterior: {iterations: 400, windows: 1, unroll: 8, spectrum_weight: 0.3, optimizer: muon, learning_rate: 6.0e-3, warmup: 20, clip: 1.0e-5, keep: last, validation_windows: 2, validate_every: 200}

evaluation:
  horizon: 2
  windows: 4
  worth: false
  test_flows:
    - name: decaying
      flow: {reynolds: 700, forcing: {kind: none}, initial: {peak_wavenumber: 3.5}}
      dns: {burn_in: 0, duration: 9}
      resolutions: [*flat]
    - name: drifting
      flow: {forcing: {kind: none}, initial: {peak_wavenumber: 5, mean_velocity: [4, 2.4, 1.8]}}
      dns: {burn_in: 0, duration: 5, save_interval: 0.025, trajectories: {train: 1}}
      resolutions: [32]
    - name: gentle
      flow: {reynolds: 60, forcing: {kind: none}, initial: {peak_wavenumber: 2.5, energy: 0.15}}
      dns: {resolution: 64, burn_in: 0, duration: 10, save_interval: 0.1, trajectories: {train: 3}}
      resolutions: [32]

    # Nothing is trained or tuned on these three.
    - name: mean_flow
      flow: {reynolds: 600, forcing: {kind: none}, initial: {mean_velocity: [0, 3, 4]}}
      dns: {burn_in: 0, duration: 6, save_interval: 0.03, trajectories: {test: 2}}
      resolutions: [32]
    - name: flat_cells
      flow: {reynolds: 450, forcing: {kind: kolmogorov, amplitude: 0.25, wavenumber: 2}}
      dns: {duration: 10, trajectories: {test: 8}}
      resolutions: [*flat]
    - name: laminar
      flow: {reynolds: 50, forcing: {kind: none}, initial: {kind: taylor_green}}
      dns: {resolution: 64, burn_in: 0, save_interval: 0.1}
      resolutions: [32]

models:
  # Lilly's C_s = 0.17. The constant goes with the cell's diagonal, so it depends on the cell's shape.
  - {name: smagorinsky, closure: smagorinsky, options: {constant: 0.09815}}
  - {name: smagorinsky_flat, closure: smagorinsky, options: {constant: 0.07419}}
  - name: local
    closure: local
    network_precision: bfloat16
    training_seeds: [0, 1, 2]
    # On flat cells a bias of the large scales builds up slowly, so their windows are long.
    train_on:
      - {resolutions: [32]}
      - {resolutions: [*flat], posterior: &long {unroll: 32, spectrum_weight: 30}}
      - {flow: decaying, posterior: *long}
      - drifting
      - gentle
