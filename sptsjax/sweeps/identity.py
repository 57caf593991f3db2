"""Digests by which a store knows the environment and the observers, whatever policies play."""

import contextlib

import numpy as np

from sptsjax.core.types import Json, Label
from sptsjax.policies.base import Policy
from sptsjax.policies.semiparametric_ts import SemiparametricTS
from sptsjax.policies.uniform import Uniform
from sptsjax.rounds.observers import Observers
from sptsjax.runtime.source import Runner, RunOptions, World
from sptsjax.store.identity import Remake, in_words, versions
from sptsjax.sweeps.grids import Grid
from sptsjax.sweeps.plan import SweepPlan, make_plan


def identified(plan: SweepPlan) -> SweepPlan:
    """`plan`, with each configuration also naming those digests, and the versions that traced it.

    An environment's digest is that of a round with the uniform policy. The observers' is that of a
    round with a policy whose state they are likely to understand, and None if they do not.
    """
    worlds = list({id(x.world): x.world for x in plan.configurations.values()}.values())
    every_world = Grid(lambda at: worlds[at], {"at": (*range(len(worlds)),)})

    def codes(policy: Policy, observers: Observers) -> dict[int, str]:
        probe = _one_run(policy, every_world, observers, plan).schema
        [entry] = probe.policies.values()
        found = (probe.configurations[key]["code"] for key, _ in entry.points)
        return dict(zip(map(id, worlds), found, strict=True))

    of_world, of_observers, traced_by = codes(Uniform(), {}), {}, in_words(versions())
    unobserved: Runner | None = None
    if plan.observers:
        unobserved = _unobserved(plan)
        with contextlib.suppress(Exception):  # they may read a state of the user's own
            of_observers = codes(SemiparametricTS(), plan.observers)
    configurations = {
        key: plan.schema.configurations[key]
        | {"environment_code": of_world[id(world)], "by": traced_by}
        | ({"observer_code": of_observers.get(id(world))} if plan.observers else {})
        | ({"unobserved_code": unobserved.outputs(key).code} if unobserved else {})
        for key, (_, world, _) in plan.configurations.items()
    }
    return plan._replace(schema=plan.schema._replace(configurations=configurations))


def _unobserved(plan: SweepPlan) -> Runner:
    """The rounds without observers. If these are as they were, any edit is an observer's."""
    bare = {key: x._replace(observers={}) for key, x in plan.configurations.items()}
    settings = plan.schema.settings
    options = RunOptions(np.array(plan.schema.stops), settings["seed"], settings["dtype"])
    return plan.source.runner(bare, options)


def remaker(plan: SweepPlan) -> Remake:
    """Build points that the grids no longer list, so that a store can compare them with its own."""

    def at(members: Grid, values: list[Label]) -> World:
        return members.build(**dict(zip(members.axes, values, strict=True)))

    def remake(name: str | None, values: list[Label]) -> Json | None:
        split = len(plan.schema.environment_fields)
        try:
            world = at(plan.worlds, values[:split])
            if name is None:
                remade = _one_run(Uniform(), world, {}, plan)._replace(observers=plan.observers)
            else:
                remade = _one_run(at(plan.grids[name], values[split:]), world, plan.observers, plan)
            [configuration] = identified(remade).schema.configurations.values()
        except Exception:  # a user's function owes nothing for values that it was not given
            return None
        return configuration

    return remake


def _one_run(policy: Policy, world: World, observers: Observers, like: SweepPlan) -> SweepPlan:
    shared = {name: like.schema.settings[name] for name in ("horizon", "records", "seed", "dtype")}
    return make_plan(policy, world, runs=1, observe=observers, **shared)
