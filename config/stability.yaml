# The leaderboard's best closure, run for 100 units of time. It needs a GPU.
# That is `stress_long`. For the first 50 units it runs beside a DNS.
name: stability
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  scheme: spectral
  resolution: 342
  store_resolution: 128
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  trajectories: {train: 6, valid: 1, test: 4}
les: {resolutions: [64], substeps: 2}
prior: {batch_size: 32, optimizer: muon, learning_rate: 8.0e-3, warmup: 50, clip: 1, projected: true, augment: true}
posterior: {windows: 16, unroll: 16, substeps: 1, optimizer: muon, learning_rate: 2.0e-3, warmup: 10, clip: 1.0e-5}
models:
  - name: stress_long
    closure: stress
    options: {channels: 32, blocks: 8}
    network_precision: bfloat16
    prior: {iterations: 24000, noise: 1}
    posterior: {iterations: 1000, noise: 1}
evaluation:
  windows: 16
  worth: false
  statistics: {until: 100}
  test_flows:
    - {name: long, dns: {scheme: staggered, resolution: 512, store_resolution: 64, duration: 50, trajectories: {test: 1}}}
