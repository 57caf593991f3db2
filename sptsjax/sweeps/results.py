"""Labelled results: one xarray Dataset for each named policy."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from sptsjax.core import checks
from sptsjax.core.errors import InputError
from sptsjax.core.outputs import output
from sptsjax.core.types import Json, Label, PathLike, PolicyState, Table
from sptsjax.runtime.source import Sample
from sptsjax.store.export import Exportable, export
from sptsjax.store.schema import ResultSchema, axis_names
from sptsjax.sweeps.power import chosen_observer, power_table
from sptsjax.sweeps.sources import SOURCES
from sptsjax.sweeps.states import FinalStates

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Results(Mapping[str, xr.Dataset]):
    """What a sweep found: an xarray Dataset for each named policy.

    `results[name]` has a dimension for each swept field, then `run` and the round `t`. An observer
    that is an array has further dimensions: those of "probs" are `probs_0` and so on. The curves of
    a run that failed, or is not yet computed, are NaN. Besides the observers, the variables are:

    - `regret`: cumulative regret.
    - `error`: |mu_hat - mu|, in the Euclidean norm.
    - `failed_at`: the round at which a run went non-finite. It is 0 if the run did not, and -1 if
      the run is not yet computed.

    On a log, `t` counts events, and these take the place of `regret` and `error`:

    - `matched`: how many events have counted so far.
    - `reward`: their mean reward, which is NaN until the first.
    - `reward_sd`: the standard deviation of their rewards.

    Example:
        >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2])
        >>> results = sx.sweep({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
        >>> list(results.summary().columns)
        ['policy', 'v', 'runs', 'mean', 'se', 'median', 'q25', 'q75']
        >>> results.fields("semi"), results.forms, len(results.failures())
        (['v'], ['scalar'], 0)
        >>> results.curve("semi", "error").dims, results.final("semi").dims
        (('v', 'run', 't'), ('v', 'run'))
        >>> results.export("results.parquet")
        >>> _ = results.plot()
    """

    def __init__(
        self,
        datasets: dict[str, xr.Dataset],
        schema: ResultSchema,
        provenance: list[Json],
        side_results: Mapping[str, Table],
        states: FinalStates,
    ) -> None:
        self._datasets, self.schema, self.provenance = datasets, schema, provenance
        self._side_results, self._states = side_results, states
        self.metric, self.source = schema.metric, SOURCES[schema.source]

    def view(self, datasets: dict[str, xr.Dataset], schema: ResultSchema) -> Self:
        """Results that hold only these parts of the datasets, which `schema` describes."""
        return type(self)(datasets, schema, self.provenance, self._side_results, self._states)

    def __getitem__(self, name: str) -> xr.Dataset:
        if name not in self._datasets:
            raise KeyError(f"there is no policy named {name!r}{checks.hint(name, self)}")
        return self._datasets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._datasets)

    def __len__(self) -> int:
        return len(self._datasets)

    def __repr__(self) -> str:
        lines = (f"  {name}: {dict(dataset.sizes)}" for name, dataset in self.items())
        return "\n".join(["Results", *lines])

    def _repr_html_(self) -> str:
        return output("notebook_html")(self)

    @property
    def forms(self) -> list[str]:
        """The forms that ran, here or into this store, such as "scalar", "column" or "replay"."""
        return sorted({form for command in self.provenance for form in command["forms"]})

    def fields(self, name: str) -> list[str]:
        """The fields swept for the policy of this `name`, the environment's first."""
        return self.schema.policies[name].fields

    def curve(self, name: str, variable: str | None = None) -> xr.DataArray:
        """One number for each configuration, run and recorded round of the policy `name`.

        `variable` is the metric by default. One number of an array is named as in "probs[1]".
        """
        dataset = self[name]
        variable, index = self.schema.entry(name, variable or self.metric.name)
        return dataset[variable].isel(dict(zip(axis_names(variable, len(index)), index)))

    def final(self, name: str, variable: str | None = None) -> xr.DataArray:
        """The last value of `curve` for this `name` and `variable`, by configuration and run."""
        return self.curve(name, variable).isel(t=-1, drop=True).astype(float)

    def state(self, name: str, /, run: int, **values: Label) -> PolicyState:
        """The last state of one run, ready for `act` or `simulate`. It needs `keep_states=True`.

        Args:
            name: the policy's name.
            run: the run's number.
            values: a value for each swept field that has several, as in `v=0.1`.

        Example:
            >>> env = sx.Environment(sx.Blocks(2, 2), [0.5, -0.5])
            >>> results = sx.sweep({"u": sx.LinUCB()}, env, runs=16, horizon=50, keep_states=True)
            >>> int(results.state("u", run=3).t)
            50
        """
        dataset, entry = self[name], self.schema.policies[name]
        if not self.schema.states:
            raise InputError("these results hold no states; sweep with keep_states=True")
        checks.known_keys(f"the grid of policy {name!r}", values, entry.fields)
        for field, options in entry.coordinates().items():
            if field not in values and len(options) > 1:
                raise InputError(f"say which {field} to take, as in {field}={options[0]!r}")
            checks.choice(field, values.setdefault(field, options[0]), options)
        if checks.integer("run", run) not in self.schema.runs:
            raise InputError(f"there is no run {run}; these results have {self.schema.runs}")
        if failed_at := int(dataset["failed_at"].sel(values | {"run": run})):
            fate = "is not computed" if failed_at < 0 else f"failed in round {failed_at}"
            raise InputError(f"run {run} of {name!r} {fate} at these values, so it has no state")
        wanted = [values[field] for field in entry.fields]
        return self._states.get(next(key for key, at in entry.points if at == wanted), run)

    @np.errstate(invalid="ignore")  # an observer may be infinite
    def summary(self, variable: str | None = None) -> pd.DataFrame:
        """One row for each configuration: statistics of the final metric over its sound runs.

        `variable` names another curve to summarise. If any run failed, `failed_runs` says how many
        each row leaves out.
        """
        variable = variable or self.metric.name
        frames, failed = [], {name: (x["failed_at"] > 0).sum("run") for name, x in self.items()}
        any_failed = any(counts.any() for counts in failed.values())
        for name in self:
            ends = self.final(name, variable).to_numpy()
            finals = pd.DataFrame(ends.reshape(-1, self[name].sizes["run"]))
            q25, median, q75 = _quartiles(finals)
            statistics = {
                "runs": finals.count(axis=1),
                **({"failed_runs": failed[name].to_numpy().ravel()} if any_failed else {}),
                "mean": finals.mean(axis=1),
                "se": finals.sem(axis=1),
                "median": median,
                "q25": q25,
                "q75": q75,
            }
            if variable == self.source.metric.name:
                statistics |= self.source.columns(self.sample(name))
            frames.append(self._labels(name).assign(**statistics))
        return self._join(frames)

    def power(self, observer: str | None = None, mu: ArrayLike | None = None) -> pd.DataFrame:
        """How well `infer` would do, in a sweep that was observed by `Inference`.

        There is a row for each configuration, recorded round `t` and `feature`. Over the sound
        runs, it has the true `mu`, the mean `bias`, the median `se`, and the mean of the metric. It
        also has the shares of runs in which the coefficient was `identified`, in which its interval
        held mu (`coverage`), and in which that excluded zero (`power`).

        Args:
            observer: its name, if there are several.
            mu: (dim,), the truth to judge by. By default it is the environment's, averaged over the
                population of users, and is unknown if the mean rewards are not linear.

        Example:
            >>> env, observe = sx.Environment(sx.Blocks(2, 1), [0.5]), {"mu": sx.Inference()}
            >>> results = sx.sweep(sx.Uniform(), env, runs=8, horizon=100, observe=observe)
            >>> results.power()[["t", "feature", "power"]].values[-1].tolist()
            [100, 'x0', 1.0]
        """
        observer, frames = chosen_observer(self.schema, observer), []
        for name, dataset in self.items():
            table, labels = (
                power_table(dataset, self.schema, name, observer, mu),
                self._labels(name),
            )
            curves = self.curve(name).mean("run").to_numpy().ravel()
            table[self.metric.name] = curves.repeat(len(table) // len(curves))
            labels = labels.loc[labels.index.repeat(len(table) // len(labels))]
            frames.append(pd.concat([labels.reset_index(drop=True), table], axis=1))
        return self._join(frames)

    def sample(self, name: str) -> Sample:
        """This policy's results, as its source takes them for its own statistics."""
        found = [
            self._side_results.get(key or "") for key in self.schema.policies[name].grid_keys()
        ]
        return Sample(self[name], found, self.schema.settings)

    def scarcity(self) -> str | None:
        """A sentence that says so, if there is too little data to rank, as in a short log."""
        return self.source.scarcity(list(map(self.sample, self)))

    def failures(self) -> pd.DataFrame:
        """One row for each run that went non-finite: its configuration, `run` and `failed_at`."""
        frames = []
        for name, dataset in self.items():
            failed_at = dataset["failed_at"].to_numpy().reshape(-1, dataset.sizes["run"])
            rows, runs = np.nonzero(failed_at > 0)
            found = {"run": dataset["run"].to_numpy()[runs], "failed_at": failed_at[rows, runs]}
            frames.append(self._labels(name).iloc[rows].assign(**found))
        return self._join(frames)

    def plot(self, ax: "Axes | None" = None, **options: object) -> "Axes | np.ndarray":
        """Draw the curves on `ax`, or on a new figure. The `options` are `sx.plots.curves`'s."""
        return output("curves")(self, ax=ax, **options)

    def export(self, path: PathLike) -> None:
        """Write every recorded value to `path`, a .csv, .parquet or .nc file."""
        export(Exportable(self, self.schema, self.provenance), path)

    def _labels(self, name: str) -> pd.DataFrame:
        axes = {"policy": [name]} | {f: self[name][f].to_numpy() for f in self.fields(name)}
        return pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)

    def _join(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        table = pd.concat(frames, ignore_index=True)
        labels = dict.fromkeys(["policy", *(field for name in self for field in self.fields(name))])
        return table[[*labels, *(column for column in table if column not in labels)]]


def _quartiles(finals: pd.DataFrame) -> np.ndarray:
    """Of each row. Interpolation beside an infinite value would give NaN."""
    found = finals.quantile([0.25, 0.5, 0.75], axis=1)
    if np.isinf(finals).any(axis=None):
        found = found.fillna(finals.quantile(found.index, axis=1, interpolation="nearest"))
    return found.to_numpy()
