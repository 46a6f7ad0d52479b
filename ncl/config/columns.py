"""The columns of summary.csv, whose names no metric of a user's may take."""

LABELS = ("model", "stage", "resolution", "filter", "formulation", "seed", "test_flow")
# Only where a model is trained on other flows or grids than it is tested on.
TRAINED_ON = "trained_on"
MEASURES = (
    *("parameters", "prior_error", "prior_error_projected", "error_first_window", "error_mean"),
    *("survival_time", "duration", "spectrum_error", "energy_transfer", "backscatter"),
    *("symmetry_error", "constant", "c_s", "validation_error", "correlation_time"),
)
SUMMARY = (*LABELS, *MEASURES)
# With walls only.
CHANNEL = (
    *("profile_error", "profile_error_weighted", "profile_reference", "friction_reynolds"),
    *("friction_reynolds_error", "flow_state", "free_survival_time", "free_duration"),
)
# In a periodic box, where runs go on after their data.
LONG_RUN = ("free_survival_time", "free_duration", "free_spectrum_error")
