"""`sptsjax benchmark`. No test here judges a time."""

import pytest

from sptsjax.benchmark import agreement, tables
from sptsjax.benchmark.cells import Cell
from sptsjax.benchmark.timing import Timing, measure
from sptsjax.cli import main


def answering(monkeypatch, on_device):
    def ask(arguments, **variables):
        regrets = [1.0] * 10 if variables.get("JAX_PLATFORMS") == "cpu" else on_device
        return "gpu", "A card", {"bose": regrets}

    monkeypatch.setattr(agreement, "ask", ask)


def test_a_device_that_disagrees_is_not_timed(monkeypatch, capsys):
    answering(monkeypatch, [1.0] * 8 + [1.1] * 2)
    assert main(["benchmark"]) == 1
    printed, complaint = capsys.readouterr()
    assert "| bose | 80.0% |" in printed
    assert "plain JAX" not in printed
    assert "differ from the CPU's" in complaint


def test_plain_jax_gets_its_better_batch(capsys):
    rates = {("plain", 256): 2e6, ("plain", 64): 4e6, ("sweep", 256): 5e9}
    rows = {"theirs": Cell("plain"), "ours": Cell()}
    tables.print_speeds(rows, lambda cell: Timing(rates[cell.interface, cell.runs], 1.0, 300))
    assert "| ours | 5,000 | 1,250 | 1.0 | 300 |" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("interface", ["sweep", "plain"])
def test_a_cell_is_timed_in_a_process_of_its_own(interface):
    cell = Cell(interface, dim=2, runs=4, values=2, seconds=0.01)
    assert min(measure(cell)) > 0
