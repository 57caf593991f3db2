"""The published policies and ours in float64 NumPy, straight from their formulas. No JAX here."""

import math

import numpy as np


def phi(x):
    return 0.5 * math.erfc(-x / math.sqrt(2))


class Regression:
    def __init__(self, dim, ridge):
        self.B, self.y = ridge * np.eye(dim), np.zeros(dim)

    @property
    def mu_hat(self):
        return np.linalg.solve(self.B, self.y)

    def width(self, x):
        return math.sqrt(x @ np.linalg.solve(self.B, x))

    def observe(self, x, reward):
        self.B += np.outer(x, x)
        self.y += x * reward

    def thompson(self, b, v):
        """pi: exact for two arms, and from 200,000 draws of mu_tilde for more."""
        if len(b) == 2:
            p = phi((b[1] - b[0]) @ self.mu_hat / (v * self.width(b[1] - b[0])))
            return np.array([1 - p, p])
        covariance = v**2 * np.linalg.inv(self.B)
        draws = np.random.default_rng(0).multivariate_normal(self.mu_hat, covariance, 200_000)
        return np.bincount((draws @ b.T).argmax(1), minlength=len(b)) / len(draws)


class Centred(Regression):
    def __init__(self, dim, ridge, baseline):
        super().__init__(dim, ridge)
        self.fit = Regression(dim + 1, 1.0) if baseline == "ridge" else None

    def excess(self, context, reward):
        if self.fit is None:
            return reward
        c = self.fit.mu_hat[0]
        self.fit.observe(np.r_[1, context], reward)
        return reward - c


class Semiparametric(Centred):
    def __init__(self, dim, v, ridge=1.0, baseline="none"):
        super().__init__(dim, ridge, baseline)
        self.v = v

    def probs(self, b, reported):
        return self.thompson(b, self.v)

    def update(self, b, arm, probs, reward):
        centred = b - probs @ b
        self.B += np.outer(centred[arm], centred[arm])
        for p, row in zip(probs, centred):
            self.B += p * np.outer(row, row)
        self.y += 2 * centred[arm] * self.excess(b[arm], reward)


class Linear(Regression):
    def __init__(self, dim, v, ridge=1.0, intercept=False):
        super().__init__(dim + intercept, ridge)
        self.v, self.intercept = v, intercept

    def features(self, b):
        return np.c_[np.ones(len(b)), b] if self.intercept else b

    def probs(self, b, reported):
        return self.thompson(self.features(b), self.v)

    def update(self, b, arm, probs, reward):
        self.observe(self.features(b)[arm], reward)


class ActionCentered(Centred):
    def __init__(self, dim, v, ridge=1.0, baseline="none", p_min=0.0, p_max=1.0):
        super().__init__(dim, ridge, baseline)
        self.v, self.limits = v, (p_min, p_max)

    def probs(self, b, reported):
        """Conditional on the candidate, which is the arm that `reported` gives weight to."""
        candidate = 1 + reported[1:].argmax()
        s = b[candidate] - b[0]
        p = np.clip(phi(s @ self.mu_hat / (self.v * self.width(s))), *self.limits)
        return p * np.eye(len(b))[candidate] + (1 - p) * np.eye(len(b))[0]

    def update(self, b, arm, probs, reward):
        candidate = 1 + probs[1:].argmax()
        s, p = b[candidate] - b[0], probs[candidate]
        self.B += p * (1 - p) * np.outer(s, s)
        self.y += ((arm != 0) - p) * s * self.excess(b[arm], reward)


class Bose(Centred):
    def __init__(self, dim, gamma, ridge=1.0, baseline="none"):
        super().__init__(dim, ridge, baseline)
        self.gamma = gamma

    def probs(self, b, reported):
        survives = [
            all((other - own) @ self.mu_hat <= self.gamma * self.width(other - own) for other in b)
            for own in b
        ]
        return np.array(survives) / sum(survives)

    def update(self, b, arm, probs, reward):
        self.observe(b[arm] - probs @ b, self.excess(b[arm], reward))


class Hedged:
    """From docs/hedged.md, with dense matrices."""

    def __init__(self, dim, v, ridge=0.4):
        self.v, self.ridge, self.t = v, ridge, 0
        self.safe, self.bold = Regression(dim, ridge), Regression(dim, ridge)
        self.scatter, self.level, self.rate, self.error = np.zeros(dim), None, 0.65, 0.0
        self.recent = self.typical = self.worst = self.weights = 0.0

    @staticmethod
    def factors(fit):
        root = np.linalg.cholesky(fit.B)
        return root / root.diagonal(), root.diagonal() ** 2

    def trust(self):
        if not self.typical:
            return 0.4
        (L, D), bold, safe = self.factors(self.safe), self.bold.mu_hat, self.safe
        miss = safe.y - safe.B @ bold + self.ridge * bold
        misfit = safe.width(miss) ** 2 / (2 * (self.scatter / D).sum() + self.typical)
        spread = math.sqrt(self.scatter @ (L.T @ bold) ** 2)
        return 1 / (1 + misfit**4 + 1.5 * math.exp(-2 * safe.y @ bold / spread if spread else 0))

    def probs(self, b):
        if not self.typical:
            return np.full(len(b), 1 / len(b))
        trust, covariance = self.trust(), 0
        for fit, share in (self.safe, 0.64 - 0.63 * trust), (self.bold, trust):
            L, D = self.factors(fit)
            untried = 0.7 * math.log(1 + self.t) * self.worst * (self.ridge / D) ** 2
            inverse = np.linalg.inv(L)
            covariance += share * inverse.T * (0.8 * self.typical + untried) / D @ inverse
        blend = Regression(len(covariance), 1.0)
        blend.B = np.linalg.inv(covariance)
        blend.y = blend.B @ (trust * self.bold.mu_hat + (1 - trust) * self.safe.mu_hat)
        return blend.thompson(b, self.v)

    def update(self, b, arm, probs, reward):
        self.t, now, b_bar = self.t + 1, np.r_[b[arm], reward], probs @ b
        if self.level is None:
            self.level = now
            return
        change, X = now - self.level, b[arm] - b_bar
        error = change[-1] - change[:-1] @ self.bold.mu_hat
        c = self.level[-1] + (b_bar - self.level[:-1]) @ self.bold.mu_hat
        w = np.clip(1.3 * self.typical / self.recent, 1e-3, 1) if self.recent else 1.0
        p = np.linalg.solve(self.factors(self.safe)[0], X)
        self.scatter += (w * (reward - c - X @ self.safe.mu_hat) * p) ** 2
        self.safe.observe(w**0.5 * X, w**0.5 * (reward - c))
        self.bold.observe(w**0.5 * change[:-1], w**0.5 * change[-1])

        self.weights += w
        self.recent += max(2 / self.t, 0.05) * (error**2 - self.recent)
        self.typical += 2 * w / (self.weights + 1) * (w * error**2 - self.typical)
        self.worst = max(self.worst, self.typical)
        lag = np.clip(error * self.error / self.recent, -3, 3)
        self.rate, self.error = np.clip(self.rate * (1 + lag / 4), 0.01, 1), error
        self.level = self.level + self.rate * change
