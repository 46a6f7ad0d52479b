# The leaderboard's `stress` models, run for ten times the length of their data.
name: stability
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  resolution: 1024
  store_resolution: 128
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  trajectories: {train: 6, valid: 1, test: 4}
les: {resolutions: [64], substeps: 2}
prior: {iterations: 2000, batch_size: 16, optimizer: muon, learning_rate: 8.0e-3, warmup: 50, clip: 1, projected: true, augment: true}
posterior: {iterations: 100, windows: 4, unroll: 8, optimizer: muon, learning_rate: 1.0e-3, warmup: 10, clip: 1.0e-5}
models:
  - name: stress
    closure: stress
    options: {channels: 32, blocks: 8}
    training_seeds: [0, 1, 2]
    prior: {iterations: 8000, noise: 1}
    posterior: {iterations: 600, unroll: 16, noise: 1}
evaluation:
  windows: 16
  test_flows:
    - {name: long, dns: {resolution: 512, store_resolution: 64, duration: 50, trajectories: {test: 1}}}
