"""Settings as the JSON that keys hash and files store.

A setting at its default is left out, so adding one changes no key. A default therefore never
changes.
"""

from typing import Any

from pydantic import BaseModel

_OPTIMISATION = (
    "iterations optimizer learning_rate final_learning_rate warmup weight_decay clip history "
    "validate_every patience loss"
)
_CNN = "channels radii activations biases"
# Users' keys and files hold these even at their defaults, so a released line never changes.
_ALWAYS_STATED = {
    "Config": "name seed training_seeds deterministic flow dns data les models prior posterior "
    "evaluation",
    "Flow": "dimension lengths reynolds forcing initial",
    "Sinusoid": "amplitude wavenumber drag",
    "Forcing": "amplitude wavenumber drag",
    "Initial": "peak_wavenumber energy snapshot perturbation",
    "Dns": "resolution store_resolution burn_in duration save_interval cfl precision trajectories "
    "extra_filters",
    "Trajectories": "train valid test",
    "Data": "train valid",
    "Stored": "start stop",
    "Les": "resolutions filters formulations substeps precision",
    "Model": "options prior posterior training_seeds",
    "Evaluation": "horizon windows finer_resolutions test_flows",
    "OtherFlow": "flow dns",
    "Prior": f"{_OPTIMISATION} batch_size projected augment",
    "Posterior": f"{_OPTIMISATION} solver gradient substeps rtol atol max_steps windows unroll "
    "initial_unroll max_stride segments continuity_weight energy_weight enstrophy_weight "
    "spectrum_weight validation_windows validation_unroll",
    "ConstantOptions": "constant",
    "DynamicOptions": "clipping",
    "CNNOptions": _CNN,
    "AttentionOptions": f"{_CNN} patch heads head_channels",
    "FNOOptions": "channels modes",
    "CNOOptions": "channels radius",
    "EquivariantOptions": "channels radius",
    "TensorBasisOptions": "channels",
    "StressOptions": "channels blocks",
    "LinearOptions": "rate",
    "BandOptions": "power lowest highest",
    "PressureGradientOptions": "force",
    "ConstantFluxOptions": "bulk_velocity",
}


def identity(value: Any) -> Any:
    if isinstance(value, BaseModel):
        stated = _ALWAYS_STATED.get(type(value).__name__, "").split()
        fields = type(value).model_fields
        return {
            fields[name].alias or name: identity(item)
            for name, item in value
            if name in stated or item != fields[name].get_default(call_default_factory=True)
        }
    if isinstance(value, dict):
        return {name: identity(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [identity(item) for item in value]
    return value
