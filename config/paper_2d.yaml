# Agdestein and Sanderse's whole 2D study, as published. It needs an 80 GB GPU, and has never been run.
# paper_2d_fast.yaml is its fast form.
name: paper_2d
flow: {reynolds: 6000, initial: {peak_wavenumber: 20}}
dns:
  resolution: 4096
  store_resolution: 256
  burn_in: 0.5
  duration: 5
  save_interval: 0.0025
  trajectories: {train: 6, valid: 1, test: 1}
  extra_filters: [{filter: volume, resolutions: [32, 64, 128, 256]}]
les:
  resolutions: [32, 64, 128, 256]
  filters: [face, volume]
  formulations: [consistent, inconsistent]
  substeps: 5
models: [{name: smagorinsky, closure: smagorinsky}, {name: cnn, closure: cnn}]
prior: {iterations: 10000, batch_size: 64, learning_rate: 1.0e-3, final_learning_rate: 1.0e-6, weight_decay: 5.0e-5}
posterior: {iterations: 1000, windows: 5, unroll: 10, learning_rate: 1.0e-4, final_learning_rate: 1.0e-6, weight_decay: 5.0e-8}
evaluation: {horizon: 0.27, windows: 8}
