# What each filter does to Agdestein and Sanderse's 2D flow, with no training. It needs a GPU.
name: filter_analysis
flow: {reynolds: 10000, initial: {peak_wavenumber: 20}}
dns:
  resolution: 4096
  store_resolution: 256
  burn_in: 0
  duration: 1
  save_interval: 0.01
  precision: float64
  trajectories: {train: 0, valid: 0, test: 1}
  extra_filters: [{filter: volume, resolutions: [32, 64, 128, 256]}]
les: {resolutions: [32, 64, 128, 256], filters: [face, volume], substeps: 20}
models: []
evaluation: {horizon: 0.27, windows: 1}
