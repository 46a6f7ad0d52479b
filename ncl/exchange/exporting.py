"""Writes a trained closure as a program that runs without ncl."""

import json
import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ncl.closures.weights import load_closure
from ncl.config.physics import Physics
from ncl.errors import InputError
from ncl.flows.building import build_flow, trial_fields
from ncl.store.files import read_json, replacing
from ncl.store.weights import read_description, weights_file

_ERRORS = ("error_mean", "error_first_window", "prior_error", "survival_time", "duration")
_TOLERANCE = 1e-4
_BATCH = ({0: torch.export.Dim.DYNAMIC},)


def _test_errors(model: Path, key: str | None) -> dict[str, Any]:
    """Those of each evaluation of these very weights in the model's experiment."""
    found = {}
    for link in sorted(weights_file(model).absolute().parent.parent.parent.glob("metrics/*.json")):
        record = link.resolve().with_name("record.json")
        if record.exists() and any(
            a.endswith(f"/{key}") for a in read_json(record)["inputs"]["model"]
        ):
            metrics = read_json(link)
            # As text where it is infinite, which JSON has no number for.
            values = {name: metrics[name] for name in _ERRORS if name in metrics}
            found[link.stem] = {k: v if v < float("inf") else str(v) for k, v in values.items()}
    return found


def _write_torch(closure: nn.Module, u: Tensor, text: str, path: Path) -> None:
    program = torch.export.export(closure, (u,), dynamic_shapes=_BATCH)
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files={"ncl.json": text})


def _run_torch(path: Path, u: Tensor) -> Tensor:
    with path.open("rb") as file:
        return torch.export.load(file).module()(u)


def _write_onnx(closure: nn.Module, u: Tensor, text: str, path: Path) -> None:
    program = torch.onnx.export(
        closure, (u,), input_names=["u"], output_names=["force"],
        dynamic_shapes=_BATCH, dynamo=True, verbose=False,
    )  # fmt: skip
    assert program is not None
    program.model.metadata_props["ncl"] = text
    path.write_bytes(program.model_proto.SerializeToString())


def _run_onnx(path: Path, u: Tensor) -> Tensor:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {"u": u.numpy()})[0])


_FORMATS: dict[str, tuple[Callable[..., None], Callable[[Path, Tensor], Tensor]]] = {
    ".pt2": (_write_torch, _run_torch),
    ".onnx": (_write_onnx, _run_onnx),
}


def export_closure(model: Path, out: Path) -> str:
    """The file appears only once it has been run, and has matched the closure."""
    suffix = out.suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(f"--out must end in .onnx or .pt2, unlike {out.name}.")
    if suffix == ".onnx" and not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError("ONNX needs more packages: pip install onnx onnxscript onnxruntime")
    description = read_description(model)
    description.pop("network_precision", None)
    closure = load_closure(model, network_precision="float32").requires_grad_(False)
    # ONNX Runtime has no convolution in double precision.
    precision = "float32" if suffix == ".onnx" else description.get("precision", "float32")
    dtype, grid = getattr(torch, precision), build_flow(Physics(**description["physics"])).grid
    description.update(
        precision=precision,
        layout="u and force are (batch, component, x, y[, z]); add the force before projecting",
        test_errors=_test_errors(model, description.get("key")),
    )
    u = trial_fields(grid, dtype, 0, 1, 2)
    truth = closure.to(dtype)(u)
    write, run = _FORMATS[suffix]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(out) as draft, warnings.catch_warnings(action="ignore"):
        try:
            write(closure, u[:2].clone(), json.dumps(description), draft)
            gap = float((run(draft, u) - truth).norm() / truth.norm().clamp_min(1e-30))
            if not gap <= _TOLERANCE:
                raise InputError(f"the result is off by {gap:.2g} of its size")
        except OSError:
            raise
        except Exception as error:  # Exporters fail in many ways, with pages of text.
            cause = str(error.__cause__ or error).strip().splitlines()[0][:200]
            remedy = " Try .pt2." if suffix == ".onnx" else ""
            raise InputError(
                f"a {suffix} file cannot hold the closure '{description['closure']}': "
                f"{cause}.{remedy}"
            ) from None
    return f"Wrote {out}. Run from that file, it is within {gap:.1g} of the closure."
