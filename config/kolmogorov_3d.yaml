# Forced 3D turbulence, with a DNS at 256 cubed and an LES at 32 cubed. It needs a GPU for a few minutes.
name: kolmogorov_3d
seed: 1
flow: {dimension: 3, reynolds: 2000, initial: {peak_wavenumber: 8, energy: 0.5}}
dns:
  resolution: 256
  store_resolution: 32
  burn_in: 0.5
  duration: 1.5
  save_interval: 0.01
  trajectories: {train: 4, valid: 2, test: 8}
les: {resolutions: [32], substeps: 2}
models:
  - {name: smagorinsky, closure: smagorinsky}
  - {name: dynamic_smagorinsky, closure: dynamic_smagorinsky}
  # The paper's 5x5x5 filters learn too slowly for this budget.
  - {name: cnn, closure: cnn, options: {radii: 1}, network_precision: bfloat16}
  - {name: stress, closure: stress, options: {channels: 16, blocks: 2}, network_precision: bfloat16}
  - name: local
    closure: local
    network_precision: bfloat16
    training_seeds: [0, 1, 2]
    prior: {iterations: 2000, batch_size: 2, learning_rate: 1.5e-2, warmup: 20}
    posterior: {iterations: 3000, unroll: 24, learning_rate: 8.0e-3, warmup: 20, spectrum_weight: 0.3}
prior: {iterations: 3000, batch_size: 4, optimizer: muon, learning_rate: 8.0e-3, warmup: 50, clip: 1, projected: true, augment: true}
# One step for each save interval, which is near the step that the closure is priced at.
# Validation, and the fit of Smagorinsky's constant, take windows as long as the scored ones.
posterior: {iterations: 800, windows: 2, unroll: 16, substeps: 1, optimizer: muon, learning_rate: 2.0e-3, warmup: 10, clip: 1.0e-5, validation_windows: 4, validation_unroll: 27}
evaluation: {horizon: 0.27, windows: 4, statistics: {until: 15}}
