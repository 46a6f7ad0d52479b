import torch

import ncl

flow = ncl.NavierStokes(ncl.Grid((64, 64)), viscosity=1 / 6000, forcing=ncl.Kolmogorov(5, 4))
les = ncl.LES(flow, ncl.load_pretrained("stress_2d_64", flow))
u = ncl.random_field(flow.grid, peak_wavenumber=10)
with torch.no_grad():
    u = ncl.advance(les, u, dt=0.00125, steps=200)
print(f"Energy at t = 0.25: {ncl.spectrum(u, flow.grid)[1].sum():.3f}")
