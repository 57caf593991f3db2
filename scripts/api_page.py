"""Write docs/api.md from the package's signatures and docstrings.

    python scripts/api_page.py

Signatures are read from the source, so the page shows types as they are written there, and is the
same under every version of Python and JAX.
"""

import ast
import functools
import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import sptsjax as sx
from sptsjax.theory.findings import Audit

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
WIDTH = 100

# Each topic has a title, a page of the manual, and the modules whose public names belong to it.
# A name goes to the first topic that lists its module, or a package above its module.
TOPICS = [
    ("Policies", "algorithms", "policies"),
    ("Contexts", "environments", "environments.contexts"),
    ("Distributions of mu", "environments", "environments.mu"),
    ("Confounders", "environments", "environments.confounders"),
    ("Noise", "environments", "environments.noise"),
    ("Mean rewards", "environments", "environments.means"),
    ("Environments", "environments", "environments"),
    ("Runs and observers", "observers", "simulation rounds"),
    ("Sweeps", "sweeps", "sweeps"),
    ("Tuning, figures and reports", "tuning", "tuning plots reporting"),
    ("Logs", "logs", "logs offline"),
    ("Inference", "inference", "inference"),
    ("The paper's bounds", "audit", "theory"),
    ("Components, errors and checks", "guide", "core testing"),
]

# Users get these from a function, so the page shows no constructor.
RETURNED = {"Audit", "Results", "State", "Step", "Trace", "Tuning"}

# Methods that only the package calls. Every other one without an underscore is public.
INTERNAL = {
    "Environment": {"offer", "draw_mu", "mean_rewards"},
    "Classification": {"offer"},
    "Policy": {"start_among"},
    "Users": {"visit"},
    "Log": {"read", "refuse_overlap"},
    "Results": {"view", "sample", "scarcity"},
    "Tuning": {"split", "planned", "environments", "fresh"},
}

OPENING = """\
# API

Everything is under `import sptsjax as sx`, and `help()` on a name shows the same text as this page.
The examples also use `jax`, `jax.numpy as jnp` and `numpy as np`. A shape is written as
(arms, dim), and () is a single number.

| type | what it is |
| --- | --- |
| `Array`, `ArrayLike` | a JAX array, and anything that can be turned into one |
| `Key` | a JAX random key, such as `jax.random.key(0)` |
| `PolicyState` | whatever pytree of arrays the policy's `init` returns |
| `Label`, `Values` | one value of a swept field, which is a number or a name, and a list of them |
| `Grid` | what `grid` returns |
| `PathLike` | a path, as text or as a `pathlib.Path` |
| `Json` | a dictionary of plain data |

This page is made from the docstrings. After changing one, run `python scripts/api_page.py`.

{contents}

## Single steps

```python
import jax
import jax.numpy as jnp
import sptsjax as sx

policy = sx.SemiparametricTS(v=0.1)
state = policy.init(dim=3)  # state.B, state.y and state.t are ordinary arrays
contexts = jnp.eye(3)  # (arms, dim)
decision = policy.act(jax.random.key(0), state, contexts, available=[True, False, True])
state = policy.update(state, contexts, decision, reward=1.0)
mu_hat = policy.estimate(state)
```

## One run

```python
env = sx.kim_paik(arms=2, case="ii")
trace = sx.simulate(sx.run_key(seed=0, run=3), policy, env, horizon=1000)
print(trace.regret[-1])
```

For many runs use `sweep`, which is [far faster](performance.md) than `vmap` over `simulate`.
"""

LIMITS = """\
## Limits

Input past a limit is refused before memory is spent, as is a sweep whose results would not fit in
this machine's memory or disk.

| what | at most |
| --- | ---: |
| d | 4,096 |
| arms | 100,000 |
| users | 1,000,000 |
| the states that one run keeps for its users, or for a delay | 1 GB |
| features and controls in `infer` | 1,000 |
| targets in `evaluate` | 1,000 |
| `draws` | 1,000,000 |
| horizon of a sweep | 2,000,000,000 |
| horizon of `simulate`, which keeps every round | 200,000,000 |
| numbers in one value of an observer | 1,000,000 |
| runs | 100,000,000 |
| `records` | 10,000,000 |
| configurations in a sweep | 250,000 |
| compiled programs in a sweep | 2,000 |
| rounds in a sweep | 10^15 |
| seed | 2^64 - 1 |
"""


class Entry(NamedTuple):
    """A public name, or a public method or property of one."""

    name: str  # as users write it, such as "sx.theory.l" or "Policy.act"
    module: str
    doc: str
    parameters: dict[str, str] | None  # each one's name and its text, or None if it has no call
    returns: str = ""
    members: tuple["Entry", ...] = ()


def public_entries() -> list[Entry]:
    entries = [*_entries_of(sx, "sx"), _class_entry("Audit", Audit)]
    return sorted(entries, key=lambda entry: entry.name.lower())


def _entries_of(module, prefix: str) -> Iterator[Entry]:
    for name in module.__all__:
        thing, path = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(thing):
            yield from _entries_of(thing, path)
        elif inspect.isclass(thing):
            yield _class_entry(path, thing)
        elif callable(thing):
            yield _function_entry(path, thing)
        else:
            yield Entry(path, module.__name__, _constant_doc(module, name), None)


@functools.cache
def _definition(thing) -> ast.ClassDef | ast.FunctionDef:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def _constant_doc(package, name: str) -> str:
    """The string that follows the constant's assignment."""
    for path in sorted(Path(package.__file__).parent.glob("*.py")):
        body = ast.parse(path.read_text()).body
        for statement, following in itertools.pairwise(body):
            is_it = isinstance(statement, ast.Assign) and ast.unparse(statement.targets) == name
            if is_it and isinstance(following, ast.Expr):
                return inspect.cleandoc(following.value.value)
    return ""


def _function_entry(name: str, function) -> Entry:
    node, parameters = _definition(function), {}
    written = {each.arg: each.annotation for each in ast.walk(node.args) if hasattr(each, "arg")}
    for each in inspect.signature(function).parameters.values():
        if each.name not in ("self", "cls"):
            _add(parameters, each, written[each.name])
    doc = ast.get_docstring(node) or ""
    return Entry(name, function.__module__, doc, parameters, _type_text(node.returns))


def _class_entry(name: str, cls: type) -> Entry:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sptsjax.")]
    fields = {
        statement.target.id: statement.annotation
        for base in reversed(ours)
        for statement in _definition(base).body
        if isinstance(statement, ast.AnnAssign)
    }
    parameters = None
    if fields or sx.Component in ours[1:]:
        parameters = {}
        for each in inspect.signature(cls).parameters.values():
            if not each.name.startswith("_"):
                _add(parameters, each, fields.get(each.name))
    elif inspect.isfunction(cls.__init__) and cls.__name__ not in RETURNED:
        parameters = _function_entry(name, cls.__init__).parameters
    doc = ast.get_docstring(_definition(cls)) or ""
    return Entry(name, cls.__module__, doc, parameters, members=tuple(_members(cls, doc)))


def _members(cls: type, doc: str) -> Iterator[Entry]:
    """Leaves out what a base class introduced, and what the class lists among its attributes."""
    for name, member in vars(cls).items():
        is_inherited = any(hasattr(base, name) for base in cls.__bases__)
        if name.startswith("_") or is_inherited or name in INTERNAL.get(cls.__name__, ()):
            continue
        path = f"{cls.__name__}.{name}"
        if isinstance(member, property | functools.cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            if not describes(doc, name):
                yield _function_entry(path, getter)._replace(parameters=None)
        elif inspect.isfunction(function := getattr(member, "__func__", member)):
            yield _function_entry(path, function)


def describes(doc: str, name: str) -> bool:
    """Whether the docstring has an item for this argument or attribute."""
    return bool(re.search(rf"^ {{4}}(\w+, )*\**{name}(, \w+)*:", doc, re.M))


def _add(parameters: dict[str, str], each: inspect.Parameter, annotation: ast.expr | None) -> None:
    if each.kind == each.KEYWORD_ONLY and not any(x.startswith("*") for x in parameters.values()):
        parameters["*"] = "*"
    text = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "") + each.name
    if kind := _type_text(annotation):
        text += f": {kind}"
    if each.default is not each.empty:
        text += (" = " if kind else "=") + repr(each.default).replace("'", '"')
    parameters[each.name] = text


def _type_text(annotation: ast.expr | None) -> str:
    """The annotation as it is written, or nothing if it says nothing."""
    text = ast.unparse(annotation).replace("'", "") if annotation else ""
    return "" if text in ("Any", "object") else text.replace("Callable[..., Any]", "Callable")


def _signature(entry: Entry) -> str:
    parameters = list(entry.parameters.values())
    returns = f" -> {entry.returns}" if entry.returns else ""
    text = f"{entry.name}({', '.join(parameters)}){returns}"
    if len(text) > WIDTH:
        text = f"{entry.name}(\n" + "".join(f"    {x},\n" for x in parameters) + f"){returns}"
    return f"```py\n{text}\n```"


def _markdown(doc: str) -> str:
    """A Google-style docstring as Markdown. Its indented formulas are Markdown already."""

    def section(match: re.Match) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip("\n")
        if title == "Example":
            return f"```pycon\n{body}\n```\n\n"
        if title == "Returns":
            return f"**Returns:** {body}\n\n"
        items = re.sub(r"^(\S[^:\n]*):", r"- `\1`:", body, flags=re.M).replace("\n    ", "\n  ")
        return f"**{title.replace('Args', 'Arguments')}:**\n\n{items}\n\n"

    titled = r"^([A-Z][a-z]+):\n((?: {4}.*\n|\n)+)"
    return re.sub(titled, section, doc + "\n", flags=re.M).strip()


def _blocks(entry: Entry, level: int = 3) -> Iterator[str]:
    yield f"{'#' * level} `{entry.name}`"
    if entry.parameters is not None and entry.name.removeprefix("sx.") not in RETURNED:
        yield _signature(entry)
    yield _markdown(entry.doc)
    for member in entry.members:
        yield from _blocks(member, level + 1)


def _topic_of(entry: Entry) -> str:
    for title, _, modules in TOPICS:
        if any(f"{entry.module}.".startswith(f"sptsjax.{each}.") for each in modules.split()):
            return title
    sys.exit(f"{entry.name} belongs to no topic; add {entry.module} to TOPICS in {__file__}")


def _link(text: str, heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"


def page() -> str:
    entries, blocks = public_entries(), []
    contents = ["| topic | names | guide |", "| --- | --- | --- |"]
    for title, guide, _ in TOPICS:
        found = [entry for entry in entries if _topic_of(entry) == title]
        names = ", ".join(_link(f"`{x.name.removeprefix('sx.')}`", x.name) for x in found)
        contents.append(f"| {_link(title, title)} | {names} | [{guide}]({guide}.md) |")
        blocks += [f"## {title}", *(block for entry in found for block in _blocks(entry))]
    contents.append(f"| {_link('Limits', 'Limits')} | | |")
    opening = OPENING.format(contents="\n".join(contents)).strip()
    return "\n\n".join(filter(None, [opening, *blocks, LIMITS]))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
