"""Policies for many users, and late feedback, in float64 NumPy from their formulas. No JAX here.

`fit(user)` is the regression from which that user's arm is chosen.
"""

import copy

import numpy as np
import oracle


class Shared:
    def __init__(self, make, users=None):
        self.only = make()

    def fit(self, user):
        return self.only

    def update(self, user, *outcome):
        self.only.update(*outcome)


class PerUser:
    def __init__(self, make, users):
        self.own = [make() for _ in range(users)]

    def fit(self, user):
        return self.own[user]

    def update(self, user, *outcome):
        self.own[user].update(*outcome)


class SemiGraph(PerUser):
    def __init__(self, dim, v, lam, adjacency):
        super().__init__(lambda: oracle.Semiparametric(dim, v, lam), len(adjacency))
        self.lam, self.w = lam, adjacency / np.maximum(adjacency.sum(1, keepdims=True), 1)

    def fit(self, user):
        own, lam, pairs = self.own[user], self.lam, list(zip(self.w[user], self.own))
        mu_hat = own.mu_hat + lam * np.linalg.solve(own.B, sum(w * k.mu_hat for w, k in pairs))
        spread = sum(w**2 * np.linalg.inv(k.B) for w, k in pairs)
        fit = copy.copy(own)
        fit.B = own.B + lam * np.eye(len(mu_hat)) + lam**2 * spread
        fit.y = fit.B @ mu_hat
        return fit


class Pooled(PerUser):
    """From docs/users.md. The gradient is a finite difference."""

    def __init__(self, make, users):
        super().__init__(make, users)
        self.everyone, self.rounds, self.log_worth, self.squares = make(), 0, 0.0, 0.0
        self.ridge = self.everyone.B[0, 0]

    def fit(self, user, nudge=0.0):
        own, worth = self.own[user], np.exp(self.log_worth + nudge)
        fit, w = copy.copy(own), worth / (worth + self.rounds)
        fit.B = w * self.everyone.B + (1 - w) * own.B
        m = self.everyone.mu_hat * np.exp(self.log_worth) / (np.exp(self.log_worth) + 3)
        fit.y = w * self.everyone.y + (1 - w) * (own.y + self.ridge * m)
        return fit

    def update(self, user, *outcome):
        estimates = [self.fit(user, nudge).mu_hat for nudge in (1e-5, -1e-5)]
        before, own = copy.deepcopy(self.own[user]), self.own[user]
        own.update(*outcome)
        dB, dy = own.B - before.B, own.y - before.y
        self.everyone.B, self.everyone.y = self.everyone.B + dB, self.everyone.y + dy
        self.rounds += 1
        up, down = (dy @ m - m @ dB @ m / 2 for m in estimates)
        self.squares += (gain := before.y.any() * (up - down) / 2e-5) ** 2
        step = gain / self.squares**0.5 if self.squares else 0
        self.log_worth = np.clip(self.log_worth + step, *np.log([0.1, 100 * self.rounds]))


class Batched:
    """It really holds the rewards back, and learns from them in a burst."""

    def __init__(self, inner, every, delay):
        self.inner, self.every, self.delay, self.t, self.waiting = inner, every, delay, 0, []

    def fit(self, user):
        return self.inner.fit(user)

    def update(self, *feedback):
        self.t += 1
        self.waiting.append((self.t + self.delay, feedback))
        while self.t % self.every == 0 and self.waiting and self.waiting[0][0] <= self.t:
            self.inner.update(*self.waiting.pop(0)[1])
