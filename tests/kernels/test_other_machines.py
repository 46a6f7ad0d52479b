"""Fast paths on machines unlike this one: by compiling for other targets, and by mocks."""

import ctypes
import errno
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import PLANE, ROOT, distance, forced_flow, solenoidal, triton_source
from torch.utils.checkpoint import checkpoint

import ncl
from ncl import kernels
from ncl.kernels.compiler import backends, c_backend, cache, triton_backend
from ncl.kernels.compiler.failures import PassingError
from ncl.kernels.layers import fallback
from ncl.store.checkpoint import Interrupted

# Backend, architecture, threads per warp, reported capability, and kB of shared memory.
CARDS = {
    "H100": ("cuda", 90, 32, (9, 0), 227),
    "T4": ("cuda", 75, 32, (7, 5), 64),
    "A10": ("cuda", 86, 32, (8, 6), 99),
    "MI250": ("hip", "gfx90a", 64, (9, 0), 64),
    "MI300": ("hip", "gfx942", 64, (9, 4), 64),
    "RX7900": ("hip", "gfx1100", 32, (11, 0), 64),
}


@pytest.fixture
def fresh_toolchain(tmp_path, monkeypatch):
    """Look for compilers and caches anew, and leave what other tests have found."""
    for module, name in [
        (backends, "_backend"),
        (backends, "_compile"),
        (c_backend, "_toolchain"),
        (c_backend, "_target"),
        (cache, "cache_folder"),
    ]:
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))
    monkeypatch.setattr(c_backend, "library", c_backend.library.__wrapped__)
    monkeypatch.setattr(triton_backend, "cache_folder", cache.cache_folder)
    monkeypatch.setenv("NCL_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def tritons_cache_restored():
    try:
        from triton import knobs
    except ImportError:
        yield
    else:
        with knobs.cache.scope():
            yield


def launches_on(card, size, monkeypatch, gated=False, dtype=torch.float32, channels=(64, 64)):
    """The kernels and arguments of a wide layer's two passes, on a pretended card."""
    pytest.importorskip("triton")
    from ncl.kernels.layers import convolution_launch as launch

    class Recorder:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, blocks):
            names = self.kernel.arg_names
            return lambda *first, **rest: found.append(
                (self.kernel, dict(zip(names, first, strict=False), **rest))
            )

    found, (backend, *_, capability, _) = [], CARDS[card]
    with monkeypatch.context() as patch:
        for name in ("correlate", "march", "gate_gradient", "weight_gradient"):
            patch.setattr(launch, name, Recorder(getattr(launch, name)))
        patch.setattr(torch.version, "hip", "7.0" if backend == "hip" else None)
        patch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        patch.setattr(torch.cuda, "device_of", lambda _: torch.no_grad())
        patch.setattr(torch.Tensor, "is_cuda", True)
        torch.backends.cudnn.allow_tf32 = True
        x = torch.empty(1, channels[0], size, size, dtype=dtype)
        weight = x.new_empty(channels[1] * (1 + gated), 3, 3, channels[0])
        layer = kernels.Layer(weight, x.new_empty(len(weight)), "gated" if gated else "tanh")
        y, pair = launch.forward(x, layer, gated)
        pushed, _ = launch.backward(x, pair, weight, y, "identity")
        launch.sum_products(
            [x, x], [pushed, pushed], layer, torch.empty(4, 2 * weight.numel()), False
        )
    return found


@pytest.mark.parametrize(
    ("size", "tile"), [(64, (64, 64, 4, 3)), (128, (64, 64, 4, 1)), (272, (256, 32, 8, 3))]
)
def test_hopper_gets_its_tuned_tiles_and_tensor_cores(size, tile, monkeypatch):
    keys = ("BLOCK_PIXELS", "BLOCK_DEPTH", "num_warps", "num_stages", "PRECISION")
    chosen = [tuple(map(given.get, keys)) for _, given in launches_on("H100", size, monkeypatch)]
    assert chosen == [(*tile, "tf32"), (*tile, "tf32"), (32, 32, 2, 2, "tf32")]


@pytest.mark.parametrize("card", ["MI250", "MI300", "RX7900"])
def test_amd_cards_are_not_taken_for_hopper(card, monkeypatch):
    for _, given in launches_on(card, 64, monkeypatch):
        assert (given["num_stages"], given["PRECISION"]) == (1, "ieee")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("card", CARDS)
def test_only_bfloat16_on_hopper_takes_the_cards_own_tanh(card, dtype, monkeypatch):
    forward, backward, _ = (given for _, given in launches_on(card, 64, monkeypatch, dtype=dtype))
    is_rough = (card, dtype) == ("H100", torch.bfloat16)
    assert forward["ACTIVATION"] == ("rough_tanh" if is_rough else "tanh")
    assert backward["ACTIVATION"] == "identity"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("card", "size", "layer"),
    [
        *((card, size, {}) for card in CARDS for size in (64, 272)),
        *((card, 272, {"gated": True}) for card in CARDS),
        *(
            ("H100", size, {"dtype": torch.bfloat16, "channels": channels})
            for size in (64, 272)
            for channels in ((2, 64), (24, 24), (64, 2))
        ),
    ],
)
def test_convolutions_compile_for_other_cards_and_fit_them(
    card, size, layer, monkeypatch, tmp_path
):
    launches = launches_on(card, size, monkeypatch, **layer)
    import triton
    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    *target, _, kilobytes = CARDS[card]
    for kernel, given in launches:
        options = {name: given.pop(name) for name in ("num_warps", "num_stages") if name in given}
        tuples = {name: value[0] for name, value in given.items() if isinstance(value, tuple)}
        given.update(tuples)
        sizes = {name: value for name, value in given.items() if not torch.is_tensor(value)}
        halves = [name for name in given.keys() - sizes if given[name].itemsize == 2]
        source = triton_source(kernel, sizes, halves=halves, tuples=tuples)
        compiled = triton.compile(source, target=GPUTarget(*target), options=options)
        assert compiled.metadata.shared <= 1024 * kilobytes


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["smagorinsky", "dynamic_smagorinsky", "wale"])
def test_classical_closures_compile_for_hopper(name, dtype, monkeypatch, tmp_path):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    binaries = []

    def compile_too(stencil, setting, *inputs):
        shapes = [tensor.shape for tensor in inputs]
        kernel = triton_backend.Kernel(functools.partial(stencil, setting), shapes, dtype)
        signature = dict.fromkeys(kernel.function.arg_names, f"*fp{8 * dtype.itemsize}")
        source = triton.compiler.ASTSource(kernel.function, signature)
        compiled = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 1})
        binaries.append(compiled.asm["cubin"])
        return backends.run_reference(stencil, setting, *inputs)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(backends, "run", compile_too)
    grid = ncl.Grid((4, 6, 5), walls=True)
    with torch.no_grad():
        ncl.make_closure(name, ncl.NavierStokes(grid, 0.1))(ncl.channel_start(grid, dtype=dtype))
    assert len(binaries) >= 2
    assert all(binaries)


def break_layer_kernels(monkeypatch, error):
    def fail(*_, **__):
        raise error

    for layers in ("convolution", "bilinear"):
        for name in ("forward", "backward"):
            monkeypatch.setattr(fallback.launcher(layers, torch.ones(1)), name, fail)


def test_layers_whose_kernels_fail_fall_back_and_say_so_once(monkeypatch, caplog):
    shapes = [(2, 2, 5, 4), (6, 3, 3, 2), (6,), (12, 3, 3, 6), (3, 2, 6)]
    tensors = [(torch.randn(shape) / 3).requires_grad_() for shape in shapes]

    def network(x, first, bias, second, last):
        layers = [kernels.Layer(first, bias, "tanh"), kernels.Layer(second, None, "gated")]
        return kernels.bilinear(last, kernels.convolve(x, layers), x)

    def results():
        value = checkpoint(network, *tensors, use_reentrant=False)
        return [value, *torch.autograd.grad(value.sin().sum(), tensors)]

    with kernels.reference_path():
        truths = results()
    break_layer_kernels(monkeypatch, RuntimeError("out of resource: shared memory"))
    for value, truth in zip(results() + results(), truths * 2, strict=True):
        assert distance(value, truth) < 1e-5
    assert caplog.text.count("reference path: a kernel failed (out of resource") == 4
    fallback.abandoned.clear()


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, OSError, Interrupted])
def test_a_full_memory_or_disk_or_a_stop_does_not_change_the_path(error, monkeypatch):
    break_layer_kernels(monkeypatch, error)
    with pytest.raises(error):
        kernels.convolve(torch.ones(1, 2, 4, 4), [kernels.Layer(torch.ones(2, 3, 3, 2))])


def test_a_stop_while_the_compiler_is_tried_does_not_change_the_path(fresh_toolchain, monkeypatch):
    def stop(*_):
        raise Interrupted

    with monkeypatch.context() as patch:
        patch.setattr(c_backend, "_compile", stop)
        with pytest.raises(Interrupted):
            kernels.path_name(torch.ones(1))
    assert kernels.path_name(torch.ones(1)) == "c"


def test_a_compiler_that_can_only_copy_is_not_used(fresh_toolchain, monkeypatch, caplog):
    source = c_backend._source
    monkeypatch.setattr(c_backend, "_source", lambda *a: source(*a).replace("+ (offset)", ""))
    assert kernels.path_name(torch.ones(1)) == "reference"
    assert "wrong numbers" in caplog.text


@pytest.mark.parametrize(
    "refusal",
    [
        '*" -fopenmp "*) exit 1',
        '*" -fopenmp "*-shared*) echo cannot find -lgomp >&2; exit 1',
        '*" -fopenmp "*-shared*) for output; do :; done; echo unloadable > "$output"; exit',
    ],
    ids=["no option", "no library to link", "no library to load"],
)
def test_c_kernels_run_without_openmp(refusal, fresh_toolchain, tmp_path, monkeypatch, caplog):
    script = tmp_path / "compiler"
    script.write_text(f'case " $* " in {refusal};; esac\nexec cc "$@"\n')
    monkeypatch.setenv("CC", f"sh {script}")
    flow, u = forced_flow(PLANE), solenoidal(PLANE)
    assert kernels.path_name(u) == "c"
    assert "without OpenMP" in caplog.text
    with kernels.reference_path():
        truth = flow.force(u)
    assert distance(flow.force(u), truth) < 1e-12


def chosen_anew():
    """The path and the compiler's command that a new process would take."""
    for found in (backends._backend, c_backend._toolchain, c_backend._target, cache.cache_folder):
        found.cache_clear()
    return kernels.path_name(torch.ones(1)), c_backend._toolchain()


def fail_at(monkeypatch, owner, name, calls, code):
    """Has a function raise this error at the calls with these numbers, and counts its calls."""
    original, made = getattr(owner, name), []

    def flaky(*arguments, **options):
        made.append(arguments)
        if len(made) in calls:
            raise OSError(code, os.strerror(code))
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, flaky)
    return made


@pytest.mark.parametrize("code", [errno.ESTALE, errno.EACCES])
@pytest.mark.parametrize(
    ("owner", "name", "calls"),
    [
        *((ctypes, "CDLL", [number]) for number in (1, 2, 3, 4)),
        (ctypes, "CDLL", [1, 2, 3]),
        (Path, "replace", [1]),
        (Path, "mkdir", [1]),
        (subprocess, "run", [1]),
        (subprocess, "run", [2]),
    ],
)
def test_a_passing_error_changes_neither_flags_nor_path(
    owner, name, calls, code, monkeypatch, request
):
    undisturbed = "c", c_backend._toolchain()
    request.getfixturevalue("fresh_toolchain")
    made = fail_at(monkeypatch, owner, name, calls, code)
    assert chosen_anew() == undisturbed
    assert len(made) >= max(calls)


def test_a_damaged_cache_is_mended_and_changes_nothing(fresh_toolchain, tmp_path, monkeypatch):
    undisturbed = chosen_anew()
    # In another folder, since this process has the sound files open.
    (damaged := tmp_path / "damaged").mkdir()
    for file in (tmp_path / "cache").iterdir():
        (damaged / file.name).touch()
    monkeypatch.setenv("NCL_CACHE_DIR", str(damaged))
    assert chosen_anew() == undisturbed
    assert [file.stat().st_size > 0 for file in damaged.iterdir()] == [True, True]


@pytest.mark.parametrize(
    "failure", ["echo No space left on device >&2; exit 1", "kill -9 $$"], ids=["disk", "killed"]
)
def test_a_compiler_that_is_short_of_room_stops_the_job_and_keeps_its_flags(
    failure, fresh_toolchain, tmp_path, monkeypatch
):
    script = tmp_path / "compiler"
    script.write_text(f'case " $* " in *" -march=native "*) {failure};; esac\nexec cc "$@"\n')
    monkeypatch.setenv("CC", f"sh {script}")
    with pytest.raises(PassingError, match=r"No space left|Killed"):
        kernels.path_name(torch.ones(1))
    script.write_text('exec cc "$@"\n')
    assert kernels.path_name(torch.ones(1)) == "c"
    assert {"-march=native", "-fopenmp"} <= set(c_backend._toolchain())


@pytest.mark.parametrize(
    "error",
    [
        ImportError("launcher.so: cannot open shared object file: Stale file handle"),
        RuntimeError("Triton Error [CUDA]: out of memory"),
        MemoryError(),
    ],
)
def test_a_passing_error_under_another_name_does_not_change_the_path(
    error, fresh_toolchain, monkeypatch
):
    def fail(*_):
        raise error

    with pytest.raises(PassingError):
        fallback.attempt("layers", fail)
    monkeypatch.setattr(backends, "_probe", fail)
    with pytest.raises(PassingError):
        kernels.path_name(torch.ones(1))


def test_a_kernel_that_tritons_cache_spoils_is_compiled_elsewhere(tmp_path):
    triton = pytest.importorskip("triton")
    from triton.runtime.cache import FileCacheManager

    def launch():
        entry = FileCacheManager("key")
        path = entry.get_file("kernel") or entry.put("code", "kernel", binary=False)
        return {"code": "result"}[Path(path).read_text()]

    triton.knobs.cache.dir = str(tmp_path)
    FileCacheManager("key").put("", "kernel", binary=False)
    assert fallback.attempt("layers", launch) == "result"
    assert launch() == "result"


@pytest.mark.parametrize("own_cache", [True, False])
def test_triton_compiles_under_a_read_only_home(
    own_cache, fresh_toolchain, tmp_path, monkeypatch, caplog
):
    triton = pytest.importorskip("triton")
    from triton.runtime.cache import FileCacheManager

    # Nothing can be made under a file, even by root.
    (home := tmp_path / "home").touch()
    if not own_cache:
        monkeypatch.setenv("NCL_CACHE_DIR", str(home / "ncl"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(home / ".triton"))
    with triton.knobs.cache.scope():
        triton_backend.set_up()
        stored = FileCacheManager("key").put("code", "kernel", binary=False)
    assert cache.cache_folder() in Path(stored).parents
    assert ("Set NCL_CACHE_DIR" in caplog.text) != own_cache


_SWITCHES = """
import os, torch
from ncl import kernels
from ncl.kernels.layers.precision import rounds_for_tensor_cores
from torch.backends import cudnn

def state():
    try:
        older = cudnn.allow_tf32
    except RuntimeError:
        older = None
    return older, [x.fp32_precision for x in (torch.backends, cudnn, cudnn.conv, cudnn.rnn)]

cases = [("pass", True), ("cudnn.allow_tf32 = False", False), ("cudnn.allow_tf32 = True", True)]
cases += [("cudnn.conv.fp32_precision = 'ieee'", False)]
cases += [("cudnn.rnn.fp32_precision = 'ieee'", True)]
cases += [(f"cudnn.allow_tf32 = False; {owner}.fp32_precision = '{value}'", value == "tf32")
          for owner in ("torch.backends", "cudnn", "cudnn.conv") for value in ("tf32", "ieee")]
for statement, rounds in cases:
    # Some of torch's switches cannot be put back, so each case gets a process.
    if os.fork() == 0:
        exec(statement)
        before = state()
        assert rounds_for_tensor_cores() == rounds, statement
        try:
            with kernels.exact_convolutions():
                assert cudnn.conv.fp32_precision != "tf32", statement
                assert "fp32_precision" in statement or not cudnn.allow_tf32, statement
                raise KeyError
        except KeyError:
            assert state() == before, statement
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_rounding_is_read_and_restored_under_both_of_torchs_interfaces():
    result = subprocess.run(
        [sys.executable, "-c", _SWITCHES], capture_output=True, text=True, cwd=ROOT
    )
    assert result.returncode == 0, result.stderr
