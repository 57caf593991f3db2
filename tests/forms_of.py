"""The form in which a sweep would run a policy in an environment."""

from sptsjax.compiler.forms import choose_form
from sptsjax.rounds.observers import as_observers
from sptsjax.runtime.signature import group
from sptsjax.runtime.source import Configuration
from sptsjax.simulation.recurrence import SimulatedRun


def form_of(policy, env, observe=None, choose=choose_form):
    (signature,) = group({"": Configuration(policy, env, as_observers(observe))})
    return choose(SimulatedRun(signature))
