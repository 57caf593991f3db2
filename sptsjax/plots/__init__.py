"""Plots of a sweep or a tuning. Each draws on `ax` if it is given one, and returns its axes.

Every plot of policies takes these arguments, so one dictionary can style all of a paper's:

- `colors`: a matplotlib colour for each policy's name, or a list of colours in the order shown.
- `labels`: the text to show for each policy's name. It is shown as typed, unless it is a `TeX`.
- `order`: the names of the policies to show, first to last.
- `where`: values of a swept environment, as in `{"arms": 2}`. Without `ax`, every point of the
  environment that is left gets a panel of its own.

Example:
    >>> semi = sx.grid(sx.SemiparametricTS(), v=[0.1, 0.2])
    >>> results = sx.sweep({"semi": semi}, sx.kim_paik(), runs=16, horizon=100)
    >>> look = {"colors": {"semi": "crimson"}, "labels": {"semi": "Ours"}}
    >>> line = sx.plots.sensitivity(results, "v", **look).lines[0]
    >>> line.get_label(), line.get_color()
    ('Ours', 'crimson')
"""

import lazy_loader

# Tables share `names` and `tex` with the plots, and must not wait for matplotlib to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
