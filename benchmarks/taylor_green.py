"""Sets DNS runs of config/taylor_green.yaml beside the reference of the First International
Workshop on High-Order CFD Methods (2012, case C3.5), which is yours to download."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import ncl
from benchmarks.measuring import report

_ENERGY_UNTIL = 15


def compare(store: Path, reference: np.ndarray) -> dict[str, Any]:
    """`reference` holds the time, the energy and its rate of decay. Errors are relative."""
    data, (time, energy, decay) = ncl.open_data(store), reference
    stated, early = data.header.attributes, data.times <= _ENERGY_UNTIL + 1e-9
    sampled, dissipation = data.read("budget_time"), data.read("dns_dissipation")
    energy_errors = data.read("dns_energy") / np.interp(data.times, time, energy) - 1
    distance = np.abs(dissipation - np.interp(sampled, time, decay)).max()
    return {
        "scheme": stated["dns_scheme"],
        "size": stated["dns_shape"][0],
        "peak_dissipation": float(dissipation.max()),
        "peak_time": float(sampled[dissipation.argmax()]),
        "peak_error": float(dissipation.max() / decay.max() - 1),
        "largest_dissipation_error": float(distance / decay.max()),
        "largest_energy_error": float(np.abs(energy_errors[early]).max()),
        "hardware": stated["provenance"]["device"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", type=Path, help="spectral_Re1600_512.gdiag")
    parser.add_argument("stores", type=Path, nargs="+", help="each run's dns/test_0.zarr")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    reference = np.loadtxt(options.reference, usecols=range(3), unpack=True)
    report([compare(store, reference) for store in options.stores], options.out)


if __name__ == "__main__":
    main()
