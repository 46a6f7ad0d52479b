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

from ncl import __version__
from ncl.closures.building import build_closure
from ncl.closures.weights import load_closure
from ncl.config.closures import BUILT_INS
from ncl.config.exporting import ExportSettings
from ncl.config.identity import identity
from ncl.config.loading import validate
from ncl.config.parts import Part
from ncl.config.physics import Physics, Sinusoid
from ncl.errors import InputError
from ncl.export.checking import TOLERANCE, Closure, compare
from ncl.export.source import check_exportable, write_source
from ncl.flows.building import build_flow, build_wall_model, trial_fields
from ncl.solver.equations import NavierStokes
from ncl.solver.les import LES
from ncl.solver.wall_models import WallModel
from ncl.store.files import read_json, replacing
from ncl.store.weights import read_description, recipe_of, weights_file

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


class _WithWallModel(nn.Module):
    """Its force also puts the modelled stress in the place of that of no slip."""

    def __init__(self, les: LES) -> None:
        super().__init__()
        self.closure, self.les = les.closure, les

    def forward(self, u: Tensor) -> Tensor:
        return self.les.modelled_force(u)


def _untrained(name: str, flags: ExportSettings) -> dict[str, Any]:
    """Describes a classical closure with the options of the flags, as a weights file would."""
    dimensions = BUILT_INS[name].dimensions
    size = len(flags.grid) if len(flags.grid) in dimensions else max(dimensions)
    physics = Physics(
        shape=(8,) * size, lengths=(1,) * size, viscosity=1, forcing=Sinusoid(amplitude=0)
    )
    options = identity(validate(BUILT_INS[name].options, flags.options, "--options"))
    return {"closure": name, "options": options, "physics": identity(physics)}


def _wall_model(description: dict[str, Any], flow: NavierStokes) -> WallModel | None:
    if not (stated := description.get("wall_model")):
        return None
    if stated["kind"] != "equilibrium":
        raise InputError(
            f"this closure needs the wall model {stated['kind']}, which a file cannot hold."
        )
    return build_wall_model(Part(**stated), flow)


def export_closure(model: Path, out: Path, flags: ExportSettings | None = None) -> str:
    """A file appears only once it has been run, and has matched the closure.

    `model` is a model's folder, or the name of a classical closure.
    """
    suffix, flags, name = out.suffix.lower(), flags or ExportSettings(), str(model)
    if suffix not in (".c", *_FORMATS):
        raise InputError(f"--out must end in .c, .onnx or .pt2, unlike {out.name}.")
    is_classical = name in BUILT_INS and BUILT_INS[name].training != "learned"
    if flags.options and not is_classical:
        raise InputError(
            "--options goes with the name of a classical closure, and not with weights."
        )
    description = _untrained(name, flags) if is_classical else read_description(model)
    description.pop("network_precision", None)
    recipe, physics = recipe_of(description), Physics(**description["physics"])
    if suffix == ".c":
        check_exportable(recipe, description.get("wall_model"), out)
        if flags.flow_flags:
            raise InputError(
                f"the C takes its grid and physics when it runs. Remove {flags.flow_flags[0]}."
            )
    elif is_classical and not (flags.grid and flags.reynolds):
        raise InputError(f"{name} has no grid of its own. Give --grid, --lengths and --reynolds.")
    flow = build_flow(physics := flags.physics(physics))
    if is_classical:
        closure = build_closure(recipe, flow)
    else:
        closure = load_closure(model, flow, network_precision="float32")
        description["test_errors"] = _test_errors(model, description.get("key"))
    closure.requires_grad_(False)
    if suffix == ".c":
        dtype = getattr(torch, flags.precision or "float64")
        return write_source(closure, recipe, {**description, "version": __version__}, out, dtype)
    if flags.flow_flags:
        description |= {"physics": identity(physics), "trained_physics": description["physics"]}
    # ONNX Runtime has no convolution in double precision.
    if suffix == ".onnx" and flags.precision == "float64":
        raise InputError("ONNX is always float32. Remove --precision, or use .pt2.")
    usual = "float32" if suffix == ".onnx" else description.get("precision", "float32")
    description["precision"] = flags.precision or usual
    if flags.no_slip:
        description.pop("wall_model", None)
    elif (les := LES(flow, closure, _wall_model(description, flow))).wall_model:
        closure = _WithWallModel(les)
    return _write_program(closure, flow, description, out)


def _write_program(
    closure: nn.Module, flow: NavierStokes, description: dict[str, Any], out: Path
) -> str:
    suffix, dtype, grid = out.suffix.lower(), getattr(torch, description["precision"]), flow.grid
    if suffix == ".onnx" and not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise InputError("ONNX needs more packages: pip install onnx onnxscript onnxruntime")
    layout = ["u and force are (batch, component, x, y[, z])", "add the force before projecting"]
    layout += [f"the next component is {scalar.name}" for scalar in flow.scalars]
    if isinstance(closure, _WithWallModel):
        layout.append("the force holds the wall model, so keep no slip at the walls")
    description["layout"] = "; ".join(layout)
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
