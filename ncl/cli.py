"""The `ncl` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import ncl
from ncl.config.packaged import WORKFLOW, own_or_packaged
from ncl.errors import InputError
from ncl.pipeline import SNAKEFILE

RUN_HELP = """\
usage: ncl run [TARGET ...] [OPTION ...]

Runs the experiment in config/config.yaml, or the default one, into results/<name>/.
What is already done is kept, and an interrupted job goes on from its checkpoint.

targets (all, if none is named):
  dns, filter, prior, posterior, evaluate, worth, plots
                        everything up to that stage
  results/<name>/...    one result, such as results/default/dns/test_0.zarr

options, which follow the targets:
  --configfile FILE     settings on top of the defaults, such as config/smoke.yaml
  --config KEY=VALUE    one setting, such as name=trial or 'prior={iterations: 500}'
  --cores N             cores to use (default: all)
  -n, --dry-run         check the config and your own parts, and list the jobs that would run
  --forcerun STAGE      compute a stage again, and what follows it
  --profile DIR         submit to a cluster, such as profiles/slurm
  --snakefile FILE      a workflow of your own that includes ncl's
  -p                    also print Snakemake's own account of each job

Every other option of Snakemake works too: see `snakemake --help`."""


def _packaged(value: str) -> str:
    option, equals, path = value.rpartition("=") if value.startswith("--") else ("", "", value)
    return f"{option}{equals}{own_or_packaged(path)}"


def _has_own_rules(arguments: Sequence[str]) -> bool:
    return any(word.startswith(("--snakefile", "-s")) for word in arguments)


def _check_run(arguments: Sequence[str]) -> None:
    """Names two slips, for which Snakemake's own errors give no remedy."""
    option = None
    for word in arguments:
        key, equals, value = word.partition("=")
        if word.startswith("-"):
            option = word
        elif option is None and word.endswith(".yaml") and not _has_own_rules(arguments):
            sys.exit(f"ncl: {word} is no target. Name a config as --configfile {word}")
        elif option in ("--config", "-C") and equals and "." in key:
            first, *inner = key.split(".")
            nested = "".join(f"{{{name}: " for name in inner) + value + "}" * len(inner)
            sys.exit(f"ncl: --config takes no dotted keys. Write '{first}={nested}'")


def _run(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(RUN_HELP)
        sys.exit()
    _check_run(arguments)
    snakefile = ["--snakefile", SNAKEFILE]
    command = [sys.executable, "-m", "snakemake", *snakefile, *map(_packaged, arguments)]
    os.execv(sys.executable, command)


def _init(arguments: argparse.Namespace) -> None:
    path = Path(arguments.folder, "config", "config.yaml")
    if path.exists():
        raise InputError(f"{path} exists, and is left as it is.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((WORKFLOW / "config" / "config.yaml").read_bytes())
    print(f"Wrote {path}. Edit it, then start it from {path.parents[1].resolve()} with `ncl run`.")


def _status(arguments: argparse.Namespace) -> None:
    from ncl.pipeline import status

    if arguments.prune or arguments.dry_run:
        for line in status.prune(arguments.dry_run):
            print(line)
    else:
        print(status.describe(arguments.verify))


def _compare(arguments: argparse.Namespace) -> None:
    from ncl.report.comparison import compare

    print(compare(arguments.experiments, arguments.measures))


def _import(arguments: argparse.Namespace) -> None:
    from ncl.config.importing import ImportSettings
    from ncl.config.loading import validate

    given = {key: getattr(arguments, key) for key in ImportSettings.model_fields}
    flags = validate(ImportSettings, {key: value for key, value in given.items() if value})
    from ncl.data.importing.conversion import import_files

    import_files(arguments.files, arguments.out, flags)


def _export(arguments: argparse.Namespace) -> None:
    from ncl.config.exporting import ExportSettings
    from ncl.config.loading import validate

    given = {key: getattr(arguments, key) for key in ExportSettings.model_fields}
    flags = validate(ExportSettings, {key: value for key, value in given.items() if value})
    from ncl.export.exporting import export_closure
    from ncl.store.weights import shipped_or_path

    print(export_closure(shipped_or_path(arguments.model), arguments.out, flags))


def _add_import_flags(command: argparse.ArgumentParser) -> None:
    flag = command.add_argument
    flag("files", nargs="+", type=Path, metavar="FILE", help="the files to read")
    flag("--out", type=Path, required=True, metavar="DIR", help="gets a store per trajectory")
    flag("--reynolds", help="1 / viscosity")
    flag("--rayleigh", help="of the first buoyant scalar, in place of --reynolds")
    flag(
        "--scalar",
        dest="scalars",
        action="append",
        nargs="+",
        metavar="WORD",
        help="NAME [KEY=VALUE]: an array that the flow carries, with the keys of flow.scalars",
    )
    flag("--rotation", nargs=3, metavar="RATE", help="the angular velocity about x, y and z")
    flag("--lengths", nargs="+", help="of the box: one number, or one per axis, such as 2pi")
    flag("--save-interval", help="the time between snapshots")
    flag(
        "--forcing",
        nargs="+",
        metavar="WORD",
        help="AMPLITUDE WAVENUMBER [DRAG], or KIND [NAME=VALUE]",
    )
    flag("--filter", help="none, face or volume: how the data have been coarsened")
    flag("--axes", nargs="+", help="the array's axes in order, such as sample,time,component,x,y")
    flag("--staggering", help="upper, lower, centres, averaged or nodes: where the values lie")
    flag("--variable", nargs="+", metavar="NAME", help="one array, or one per component or time")
    flag("--walls", action="store_true", help="it has no-slip walls at both ends of y")
    flag("--wall-normal", metavar="AXIS", help="it has walls at both ends of this axis, such as z")
    flag("--stretching", help="of the cells between walls, if the file has no y coordinates")
    flag("--join", action="store_true", help="the files are one trajectory, in this order")
    command.set_defaults(action=_import)


def _add_export_flags(command: argparse.ArgumentParser) -> None:
    flag = command.add_argument
    flag(
        "model",
        help="a folder under results/<name>/models/, shipped weights, or a classical closure",
    )
    flag("--out", type=Path, required=True, help="a .c, .onnx or .pt2 file")
    flag("--precision", help="float32 or float64; C is float64 by default")
    flag("--options", nargs="+", metavar="KEY=VALUE", help="of a classical closure")
    flag(
        "--grid", nargs="+", metavar="CELLS", help="of a .onnx or .pt2 file, as are the flags below"
    )
    flag("--lengths", nargs="+", help="of the box: one number, or one per axis, such as 2pi")
    flag("--reynolds", help="1 / viscosity")
    flag("--walls", action="store_true", help="at both ends of y, with even rows")
    flag("--stretching", help="of the rows between walls")
    flag("--faces", nargs="+", metavar="Y", help="of the rows, from wall to wall")
    flag(
        "--periodic",
        action="store_true",
        help="without walls, for weights that were trained with them",
    )
    flag("--prandtl", nargs="+", help="of each scalar that follows the velocity")
    flag("--no-slip", action="store_true", help="leave the wall model out, as in free convection")
    command.set_defaults(action=_export)


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser("ncl", description="Learn closure models for LES.")
    root.add_argument("--version", action="version", version=ncl.__version__)
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run an experiment in this folder")

    init = commands.add_parser("init", help="write a commented config/config.yaml")
    init.add_argument("folder", nargs="?", default=".", help="where to start the study")
    init.set_defaults(action=_init)

    status = commands.add_parser("status", help="show what is done, running and missing")
    status.add_argument("--prune", action="store_true", help="remove results no experiment uses")
    status.add_argument("-n", "--dry-run", action="store_true", help="list what --prune removes")
    status.add_argument("--verify", action="store_true", help="read every result again")
    status.set_defaults(action=_status)

    compare = commands.add_parser("compare", help="set experiments side by side")
    compare.add_argument(
        "experiments", nargs="+", type=Path, metavar="DIR", help="such as results/default"
    )
    compare.add_argument(
        "--measures", nargs="+", default=[], metavar="NAME", help="columns of summary.csv to show"
    )
    compare.set_defaults(action=_compare)

    _add_import_flags(commands.add_parser("import", help="convert outside data to ncl's layout"))

    _add_export_flags(commands.add_parser("export", help="write a closure for use without ncl"))
    return root


def main(arguments: Sequence[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    if words and words[0] == "run":
        _run(words[1:])
    parsed = parser().parse_args(words)
    try:
        parsed.action(parsed)
    except (InputError, OSError) as error:
        sys.exit(f"ncl: {error}")
