"""Writes a trained closure as a program that runs without ncl."""

import json
import logging
import traceback
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends import opt_einsum

from ncl.closures.weights import load_closure
from ncl.config.physics import Physics
from ncl.errors import InputError
from ncl.export.checking import TOLERANCE, Closure, compare
from ncl.flows.building import build_flow, trial_fields
from ncl.solver.les import LES
from ncl.store.files import read_json, replacing
from ncl.store.weights import read_description, weights_file

_ERRORS = ("error_mean", "error_first_window", "prior_error", "survival_time", "duration")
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


def _load_torch(path: Path) -> Closure:
    with path.open("rb") as file:
        return torch.export.load(file).module()


def _write_onnx(closure: nn.Module, u: Tensor, text: str, path: Path) -> None:
    from onnxscript import optimizer, rewriter
    from onnxscript.rewriter.rules.common import remove_optional_bias_from_conv_rule

    # The full optimiser takes a number below 1e-8 for 0, and so deletes guards against 0 / 0.
    program = torch.onnx.export(
        closure, (u,), input_names=["u"], output_names=["force"],
        dynamic_shapes=_BATCH, dynamo=True, verbose=False, optimize=False,
    )  # fmt: skip
    assert program is not None
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model)
    # A 3D convolution without a bias is given zeros of a shape that ONNX Runtime refuses.
    rewriter.rewrite(program.model, [remove_optional_bias_from_conv_rule])
    program.model.metadata_props["ncl"] = text
    path.write_bytes(program.model_proto.SerializeToString())


def _load_onnx(path: Path) -> Closure:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda u: torch.from_numpy(session.run(None, {"u": u.numpy()})[0])


_FORMATS: dict[str, tuple[Callable[..., None], Callable[[Path], Closure]]] = {
    ".pt2": (_write_torch, _load_torch),
    ".onnx": (_write_onnx, _load_onnx),
}


def _cause(error: BaseException, closure: nn.Module) -> str:
    """The first paragraph of the innermost error, and the closure's line that led to it."""
    while error.__cause__:
        error = error.__cause__
    paragraph = str(error).strip().split("\n\n")[0] or type(error).__name__
    cause = " ".join(paragraph.split()).rstrip(".")
    if "Dim.DYNAMIC" in cause:
        return (
            "its code fixes the size of the batch, which the file must leave open. "
            "Use u.shape[0] for len(u), and do not loop over the batch"
        )
    source = closure.forward.__code__.co_filename
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename == source:
            return f"{cause}. That is at line {frame.lineno} of {Path(source).name}: {frame.line}"
    return cause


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
    flow = build_flow(Physics(**description["physics"]))
    if description.get("wall_model") or LES(flow, closure).wall_model:
        raise InputError("this closure needs its wall model, which an exported file cannot hold.")
    # ONNX Runtime has no convolution in double precision.
    precision = "float32" if suffix == ".onnx" else description.get("precision", "float32")
    dtype, grid = getattr(torch, precision), flow.grid
    description.update(
        precision=precision,
        layout="u and force are (batch, component, x, y[, z]); add the force before projecting"
        + "".join(f"; the next component is {scalar.name}" for scalar in flow.scalars),
        test_errors=_test_errors(model, description.get("key")),
    )
    u = trial_fields(flow, dtype, 0, 1, 2)
    write, load = _FORMATS[suffix]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(out) as draft, warnings.catch_warnings(action="ignore"):
        try:
            # To order the products of an einsum, torch would fix the size of the batch.
            with opt_einsum.flags(enabled=False):
                write(closure.to(dtype), u[:2].clone(), json.dumps(description), draft)
            gap, undefined = compare(load(draft), closure, u, grid)
        except OSError:
            raise
        except Exception as error:  # Exporters fail in many ways, with pages of text.
            # Both formats begin with torch.export, so a closure that fails there fits neither.
            is_traced = type(error).__name__ != "TorchExportError"
            remedy = " Try .pt2." if suffix == ".onnx" and is_traced else ""
            raise InputError(
                f"a {suffix} file cannot hold the closure '{description['closure']}': "
                f"{_cause(error, closure)}.{remedy}"
            ) from None
    sentences = [f"Wrote {out}. Run from that file, it is within {gap:.1g} of the closure."]
    if gap > TOLERANCE:
        sentences.append("The closure's own round-off is that large, so check what cancels in it.")
    if undefined:
        sentences.append(f"The closure itself is not finite on {', '.join(undefined)}.")
    else:
        sentences.append("They also agree on still, uniform, tiny and huge fields.")
    return " ".join(sentences)
