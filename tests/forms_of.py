"""The form in which a sweep would run a policy in an environment, on a CPU."""

import jax

from sptsjax.compiler.choice import choose_forms
from sptsjax.rounds.observers import as_observers
from sptsjax.runtime.signature import group
from sptsjax.runtime.source import Configuration
from sptsjax.simulation.recurrence import SimulatedRun


def forms_of(policy, env, observe=None):
    (signature,) = group({"": Configuration(policy, env, as_observers(observe))})
    return choose_forms(SimulatedRun(signature), jax.devices("cpu")[0])


def form_of(policy, env, observe=None):
    return forms_of(policy, env, observe)[0]
