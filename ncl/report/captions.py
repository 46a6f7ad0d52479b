"""What each figure of the report shows, and how to read it."""

CAPTIONS = {
    "errors": (
        "The bars give each model's forecast error, as the mean over all windows and for the "
        "first window alone. Shorter is better. Pale bars are models after a-priori training, and "
        "ticks mark single training seeds where there are several."
    ),
    "evolution": (
        "Each LES starts from the filtered DNS, and the curves are means over the test "
        "trajectories. The first panel covers one short window, and the others the whole "
        "trajectory. Chaos makes every error grow in the end, but a good closure keeps the energy "
        "near that of the filtered DNS."
    ),
    "spectra": (
        "The first panel sets each run's energy spectrum beside that of the filtered DNS. A "
        "spectrum that turns up at high wavenumbers shows too little dissipation. The second "
        "gives the energy that each closure adds to each shell, beside the exact exchange with "
        "the unresolved scales. Positive rates are backscatter."
    ),
    "vorticity": (
        "The pictures show the vorticity along the first test trajectory, at the end of the first "
        "window and at the end of the data. In 3D they show the first x-y plane."
    ),
    "film": "The film follows the {field} of each run along the first test trajectory.",
    "scalar": (
        "The pictures show the first scalar along the first test trajectory, at the end of the "
        "first window and at the end of the data. In 3D they show the first x-y plane."
    ),
    "scalar_spectra": (
        "Each panel sets the spectrum of a scalar's variance, in the last quarter of each run, "
        "beside that of the filtered DNS."
    ),
    "scalar_profiles": (
        "The panels show the time averages of each free run against the height, in the flow's own "
        "units. Bands are 95% confidence intervals. The solid flux is the resolved one, and the "
        "dash-dotted one is that of the closure and any wall model."
    ),
    "plumes": (
        "The pictures show the fluctuation of the buoyant scalar, in 3D at the height where it is "
        "strongest. Each run is shown at the end of its average, and the data at their start."
    ),
    "statistics": (
        "Each panel sets a statistic of the runs beside that of the filtered DNS. The correlation "
        "and the dissipation are curves in time, and the others are means over the last quarter "
        "of the run. An increment is the change of u over a distance r along x, and a structure "
        "function is one of its moments. Bands are 95% confidence intervals, which take two or "
        "more test trajectories."
    ),
    "layers": (
        "The flow varies along y, so it is averaged along the other axes alone. The thickness is "
        "that of one shear layer between the fastest and the slowest stream of the start. Bands "
        "are 95% confidence intervals, which take two or more test trajectories."
    ),
    "long_run": (
        "Each run goes on after its data have ended. The first panel follows its energy, and the "
        "others set the statistics of its last quarter beside those of the data."
    ),
    "given_spectra": (
        "Each panel sets the spectra of the runs beside one that the config gives, at that time. "
        "Each LES starts at t = 0."
    ),
    "profiles": (
        "The panels show the time averages of each free run against the distance from the wall, "
        "in that run's own wall units, and its friction Reynolds number. Bands and bars are 95% "
        "confidence intervals. The log law is ln(y+) / 0.41 + 5.2, and the dash-dotted stress is "
        "that of the closure and any wall model."
    ),
    "streamlines": (
        "The pictures show the streamlines of each run's mean flow. Closed ones make the bubble, "
        "and the dots mark where the flow separates from the wall and where it reattaches."
    ),
    "stations": (
        "Each profile is drawn sideways from its station, in the flow's own units. Bands are 95% "
        "confidence intervals, and dots are the given profiles."
    ),
    "wall": (
        "The panels follow the upper side of the body, and any wall that it stands on. The stress "
        "is that of no slip or of the wall model, and is negative under the bubble. The pressure "
        "has no mean over the fluid. Bands are 95% confidence intervals."
    ),
    "channel_errors": (
        "The panels show the errors of each model on each grid against the reference's friction "
        "Reynolds number. Bars are 95% confidence intervals."
    ),
    "slices": (
        "The pictures show the fluctuation of the streamwise velocity near the wall, where "
        "streaks form. Each run is shown at the end of its average, and the data at their start."
    ),
    "worth": (
        "Each line is a ladder of runs on finer and finer grids, without a closure or with a "
        "classical one, and each single point is a closure of this experiment. A closure is worth "
        "its cost if it lies to the left of a ladder."
    ),
    "cost": (
        "Each point gives the error and the time per step of one model on one grid ({case}). Each "
        "grid is scored against the DNS filtered to that grid."
    ),
    "dns": (
        "The curves show the energy of each trajectory of the flow '{flow}', and the rates at "
        "which the forcing adds energy and viscosity takes it. The two rates balance in a steady "
        "state."
    ),
    "filter_spectra": (
        "The curves show how much of the spectrum of the DNS each filter and grid keeps, as means "
        "over time and trajectories."
    ),
    "constants": (
        "Each panel shows the error of a classical closure for each constant that was tried (grid "
        "{case}). The circle marks the constant that was kept."
    ),
    "prior": (
        "The curves follow each a-priori training (grid {case}). Circles mark the weights that "
        "were kept. A loss that falls while the validation error rises shows overfitting."
    ),
    "posterior": (
        "The curves follow each training through the solver (grid {case}). Circles mark the "
        "weights that were kept. The loss scatters, since each iteration draws other windows."
    ),
}
