"""What shows that two commands run one experiment: digests of code, and who traced that code."""

from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any

from sptsjax.core.description import digest
from sptsjax.logs.log import Log
from sptsjax.policies.uniform import Uniform
from sptsjax.store.schema import ResultSchema
from sptsjax.sweeps.grids import Grid, as_grid
from sptsjax.sweeps.plan import SweepPlan, make_plan

Configuration = dict[str, Any]

# Today's description of a stored point, from a policy's name (None for the environment alone) and
# the swept values. It is None if today's code cannot build that point.
Remake = Callable[[str | None, list[Any]], Configuration | None]


def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("sptsjax", "jax", "jaxlib")}


def in_words(versions: Mapping[str, str]) -> str:
    jaxlib = "" if versions["jaxlib"] == versions["jax"] else f" (jaxlib {versions['jaxlib']})"
    return f"sptsjax {versions['sptsjax']} with JAX {versions['jax']}{jaxlib}"


def identified(study: SweepPlan) -> SweepPlan:
    """`study`, with each configuration also naming its environment's code and the versions.

    An environment's digest is that of a round with the uniform policy, whichever policy is swept.
    """
    schema = study.schema
    worlds = list({id(world): world for _, world in study.components.values()}.values())
    is_log = isinstance(worlds[0], Log)
    source = worlds[0] if is_log else Grid(lambda at: worlds[at], {"at": (*range(len(worlds)),)})
    probe = _one_run(Uniform(), source, schema).schema
    [entry] = probe.policies.values()
    codes = {
        id(world): probe.configurations[point.key]["code"]
        for world, point in zip(worlds, entry.points, strict=True)
    }
    traced_by = in_words(versions())
    configurations = {
        key: schema.configurations[key] | {"environment_code": codes[id(env)], "by": traced_by}
        for key, (_, env) in study.components.items()
    }
    return study._replace(schema=schema._replace(configurations=configurations))


def remaker(policies: Any, env: Any, schema: ResultSchema) -> Remake:
    """Build points that the grids no longer list, so that a store can compare them with its own."""

    def at(members: Any, values: list[Any]) -> Any:
        members = as_grid(members)
        return members.build(**dict(zip(members.axes, values, strict=True)))

    def remake(name: str | None, values: list[Any]) -> Configuration | None:
        split = len(schema.environment_fields)
        try:
            policy = Uniform()
            if name is not None:
                members = policies[name] if isinstance(policies, Mapping) else policies
                policy = at(members, values[split:])
            study = identified(_one_run(policy, at(env, values[:split]), schema))
        except Exception:  # a user's function owes nothing for values that it was not given
            return None
        [configuration] = study.schema.configurations.values()
        return configuration

    return remake


def seal(schema: ResultSchema, keys: tuple[str, ...]) -> str:
    """A digest of all that a task's results depend on, apart from what its name holds."""
    codes = [schema.configurations.get(key, {}).get("code") for key in keys]
    return digest([schema.settings, codes])


def _one_run(policy: Any, env: Any, like: ResultSchema) -> SweepPlan:
    shared = {name: like.settings[name] for name in ("horizon", "records", "seed", "dtype")}
    return make_plan(policy, env, runs=1, **shared)
