# Agdestein and Sanderse's whole 2D study, in a fast form. It needs a large GPU and 36 GB of disk.
# It takes spectral data, which are more accurate than their 4096x4096 DNS, and runs their network
# in bfloat16.
name: paper_2d_fast
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  scheme: spectral
  resolution: 342
  store_resolution: 256
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  compact: true
  trajectories: {train: 6, valid: 1, test: 1}
  extra_filters: [{filter: volume, resolutions: [32, 64, 128, 256]}]
les:
  resolutions: [32, 64, 128, 256]
  filters: [face, volume]
  formulations: [consistent, inconsistent]
  substeps: 5
models:
  - {name: smagorinsky, closure: smagorinsky}
  # On the finer grids, a rounded velocity would lose the differences that the network needs.
  - {name: cnn, closure: cnn, options: {exact_input: true}, network_precision: bfloat16}
# With their Adam, so many iterations end above their validation errors: see docs/results/published-2d-study.md.
prior: {iterations: 10000, batch_size: 64, optimizer: muon, learning_rate: 8.0e-3, final_learning_rate: 1.0e-6, warmup: 50, clip: 1}
posterior: {iterations: 1000, windows: 5, unroll: 10, learning_rate: 1.0e-4, final_learning_rate: 1.0e-6, weight_decay: 5.0e-8}
# The paper prices nothing.
evaluation: {horizon: 0.27, windows: 8, worth: false}
