"""Mistakes on the command line, and in a closure, are named before anything is computed."""

import pytest
from experiments import call, command, write_config

from ncl import cli


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["mine.yaml", "-n"], "--configfile mine.yaml"),
        (["--config", "name=a.b", "dns.trajectories.test=3"], "'dns={trajectories: {test: 3}}'"),
    ],
)
def test_a_slip_on_the_command_line_gets_its_remedy(words, remedy):
    with pytest.raises(SystemExit) as stopped:
        cli.main(["run", *words])
    assert remedy in str(stopped.value)


def test_a_dry_run_tries_a_closure_and_changes_nothing(tmp_path):
    source = (
        "import torch\nclass Mine(torch.nn.Module):\n    def __init__(self, flow, width=1): ..."
    )
    (tmp_path / "mine.py").write_text(source)
    write_config(tmp_path, models=[{"name": "m", "closure": "mine.py:Mine", "options": {"wid": 2}}])
    assert "unexpected keyword argument 'wid'" in call(command("-n"), tmp_path, succeeds=False)
    assert not (tmp_path / "results").exists()
