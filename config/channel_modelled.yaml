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
  iterations: 1000
  optimizer: muon
  learning_rate: 6.0e-3
  keep: average
  warmup: 20
  clip: 1.0e-5
  windows: 1
  unroll: 2
  validate_every: 400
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
  # Lee and Moser, J. Fluid Mech. 774, 395 (2015), interpolated to a few heights.
  profiles:
    - name: lee_moser
      friction_reynolds: 1000.5
      columns:
        y: [0.003, 0.006, 0.00999, 0.015, 0.025, 0.045, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6,
          0.7, 0.8, 0.9, 1]
        U: [2.9735, 5.6789, 8.431, 10.632, 12.842, 14.581, 15.624, 16.456, 17.45, 18.2, 19.32,
          20.168, 20.858, 21.434, 21.909, 22.272, 22.509, 22.593]
        u_rms: [1.212, 2.123, 2.696, 2.846, 2.66, 2.278, 2.076, 1.978, 1.89, 1.82, 1.684, 1.55,
          1.417, 1.282, 1.14, 0.9999, 0.884, 0.8376]
        v_rms: [0.07385, 0.2028, 0.3741, 0.5563, 0.8012, 1.007, 1.071, 1.079, 1.061, 1.037, 0.9848,
          0.9277, 0.8656, 0.8012, 0.7403, 0.6877, 0.6517, 0.6395]
        w_rms: [0.5916, 0.896, 1.122, 1.283, 1.42, 1.463, 1.429, 1.374, 1.298, 1.241, 1.15, 1.066,
          0.9805, 0.8898, 0.7978, 0.7167, 0.6585, 0.6376]
        uv: [-0.03016, -0.1742, -0.426, -0.6492, -0.8308, -0.8997, -0.8971, -0.8762, -0.8332,
          -0.7862, -0.6903, -0.5926, -0.4937, -0.3946, -0.2958, -0.197, -0.09853, 0]
    - name: lee_moser
      flow: re2000
      friction_reynolds: 1994.8
      columns:
        y: [0.0015, 0.00301, 0.00501, 0.00752, 0.0125, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4,
          0.5, 0.6, 0.7, 0.8, 0.9, 1]
        U: [2.9661, 5.6792, 8.4199, 10.604, 12.797, 14.241, 15.896, 17.228, 18.129, 19.195, 19.976,
          21.121, 21.971, 22.659, 23.237, 23.716, 24.081, 24.315, 24.396]
        u_rms: [1.244, 2.182, 2.768, 2.928, 2.766, 2.486, 2.219, 2.134, 2.085, 2.007, 1.927, 1.77,
          1.616, 1.469, 1.325, 1.184, 1.048, 0.9355, 0.8887]
        v_rms: [0.07624, 0.2096, 0.3841, 0.5684, 0.8135, 0.9909, 1.103, 1.107, 1.096, 1.074, 1.051,
          0.9984, 0.9405, 0.8784, 0.8157, 0.7571, 0.7076, 0.6744, 0.6633]
        w_rms: [0.618, 0.9411, 1.182, 1.352, 1.499, 1.553, 1.516, 1.432, 1.374, 1.304, 1.251, 1.163,
          1.081, 0.9972, 0.909, 0.8215, 0.7432, 0.6887, 0.6673]
        uv: [-0.031, -0.1794, -0.4341, -0.6583, -0.8427, -0.9134, -0.9305, -0.9121, -0.8868,
          -0.8409, -0.793, -0.6957, -0.5969, -0.4979, -0.3984, -0.2991, -0.1995, -0.09977, 0]
    - name: lee_moser
      flow: re5200
      friction_reynolds: 5185.9
      columns:
        y: [0.000578, 0.00116, 0.00193, 0.00289, 0.00482, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2,
          0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
        U: [2.9708, 5.6874, 8.4156, 10.583, 12.786, 14.882, 16.5, 18.202, 19.641, 20.569, 21.628,
          22.384, 23.479, 24.291, 24.946, 25.492, 25.942, 26.283, 26.5, 26.575]
        u_rms: [1.288, 2.249, 2.849, 3.022, 2.882, 2.518, 2.383, 2.339, 2.269, 2.195, 2.079, 1.972,
          1.785, 1.619, 1.467, 1.322, 1.177, 1.039, 0.9277, 0.8811]
        v_rms: [0.07943, 0.2144, 0.3912, 0.5754, 0.8226, 1.063, 1.127, 1.128, 1.119, 1.108, 1.088,
          1.067, 1.016, 0.9567, 0.8941, 0.8313, 0.7748, 0.7298, 0.7009, 0.6911]
        w_rms: [0.643, 0.9856, 1.244, 1.427, 1.588, 1.66, 1.609, 1.524, 1.45, 1.397, 1.33, 1.277,
          1.186, 1.1, 1.013, 0.9257, 0.8392, 0.7649, 0.7132, 0.6952]
        uv: [-0.03265, -0.1835, -0.4395, -0.6629, -0.8504, -0.9428, -0.9562, -0.9468, -0.9218,
          -0.8939, -0.8453, -0.7959, -0.6962, -0.5965, -0.4966, -0.3967, -0.2972, -0.1979, -0.09884,
          0]
