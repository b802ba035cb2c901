"""Generalised least squares at given variances, with its derivatives.

For B = [X y] and the rows' relative covariance V, the elimination gives BᵀV⁻¹B. From it come
β = (XᵀV⁻¹X)⁻¹XᵀV⁻¹y, its covariance C (in units of σ²) and the residual sum of squares. With U the
spherical effects that each column of B would have as a response, and û = U·(−β, 1),

    ∂ deviance / ∂Ψ = Λ⁻ᵀ Σ_groups [I − Cov(u) − U_x C U_xᵀ − ûûᵀ/σ²] Λ⁻¹

where the third term belongs to the restricted likelihood only.
"""

from functools import cached_property

import numpy as np

from partialpool.base.arrays import Array
from partialpool.engine import stacks
from partialpool.engine.covariance import Covariance, Loading
from partialpool.engine.elimination import Elimination
from partialpool.engine.products import Products


class Solution:
    def __init__(self, products: Products, roots: list[Array], tilt: Array | None = None) -> None:
        """`tilt` is the gradient of any further term of the log-likelihood that is linear in β."""
        self.products = products
        self.elimination = elimination = Elimination(products, roots)
        self._sweep = sweep = elimination.upward(elimination.spherical(products.data))
        first = elimination.inverse_roots[products.layout.chain[0]]
        scores = stacks.premultiplied(first.mT, sweep.solutions[0])
        gram = products.within + stacks.inner(products.own, scores)
        for target, solution in zip(sweep.targets[1:], sweep.solutions[1:], strict=True):
            gram = gram - stacks.inner(target, solution)
        self.gram = gram = (gram + gram.mT) / 2
        self.beta_covariance = np.linalg.inv(gram[:, :-1, :-1])
        pulled = gram[:, :-1, -1] if tilt is None else gram[:, :-1, -1] + tilt
        self.hold(np.matvec(self.beta_covariance, pulled))

    def hold(self, beta: Array) -> None:
        """Sets β. It must come before anything is asked about the effects."""
        self.beta, self.contrast = beta, np.ones(self.gram.shape[:2])  # B · contrast = y − Xβ
        self.contrast[:, :-1] = -beta
        self.rss: Array = np.vecdot(self.contrast, np.matvec(self.gram, self.contrast))

    def logdet(self, restricted: bool) -> Array:
        fixed = np.linalg.slogdet(self.gram[:, :-1, :-1])[1] if restricted else 0
        return self.elimination.logdet + fixed

    @cached_property
    def columns(self) -> list[Array]:
        """U, as `[K, q, columns, G]` for each factor."""
        return self.elimination.downward(self._sweep.solutions)

    @cached_property
    def spherical(self) -> list[Array]:
        """û, as `[K, q, 1, G]` for each factor."""
        return [self.contrast[:, None, None] @ u for u in self.columns]

    @cached_property
    def effects(self) -> list[Array]:
        """The conditional means b, as `[K, q, G]` for each factor."""
        return [b[:, :, 0] for b in self.elimination.effects(self.spherical)]

    @cached_property
    def covariance(self) -> Covariance:
        return Covariance(self.elimination)

    def _weights(self, precision: Array, restricted: bool) -> Array:
        """∂ (logdet + precision · rss) / ∂(BᵀV⁻¹B)."""
        weights = precision[:, None, None] * self.contrast[:, :, None] * self.contrast[:, None]
        if restricted:
            weights[:, :-1, :-1] += self.beta_covariance
        return weights

    def gradient(self, precision: Array, restricted: bool) -> list[Array]:
        """∂ (logdet + precision · rss) / ∂Ψ, as `[K, q, q]` for each factor."""
        weights, gradients = self._weights(precision, restricted), []
        for factor, u in enumerate(self.columns):
            used = self.covariance.own[factor].sum(axis=3) + stacks.outer(weights[:, None] @ u, u)
            inverse = self.elimination.inverse_roots[factor]
            gradients.append(inverse.mT @ (u.shape[3] * np.eye(u.shape[1]) - used) @ inverse)
        return gradients

    def gram_slopes(self, directions: list[Array]) -> Array:
        """∂(BᵀV⁻¹B) for `[d, q, q]` moves of each factor's Ψ, as `[d, columns, columns]`.

        K is 1.
        """
        slopes, width = [], self.gram.shape[1]
        inverses = self.elimination.inverse_roots
        for inverse, move, sums in zip(inverses, directions, self._column_products, strict=True):
            moved = (inverse @ move @ inverse.mT).reshape(len(move), len(sums))
            slopes.append((moved @ sums).reshape(-1, width, width))
        return -sum(slopes[1:], slopes[0])

    @cached_property
    def _column_products(self) -> list[Array]:
        """Σ U ⊗ U over each factor's groups, as `[q², columns²]`."""
        products = []
        for u in self.columns:
            _, q, width, groups = u.shape
            flat = u.reshape(q * width, groups)
            sums = (flat @ flat.T).reshape(q, width, q, width)
            products.append(sums.swapaxes(1, 2).reshape(q * q, -1))
        return products

    def rss_slopes(self, gram_slopes: Array) -> Array:
        return gram_slopes @ self.contrast[0] @ self.contrast[0]

    def average_information(self, directions: list[Array], restricted: bool) -> Array:
        """yᵀP V_i P V_j P y for `[d, q, q]` moves of each factor's Ψ, as `[d, d]`. K is 1.

        V_i P y is Z times a vector of effects, and ΛᵀZᵀPZΛ = I − Cov(u), so this takes one solve.
        """
        elimination = self.elimination
        moved = [
            np.einsum("dab,bg->adg", inverse @ move @ inverse.mT, u[0, :, 0])[None]
            for inverse, move, u in zip(
                elimination.inverse_roots, directions, self.spherical, strict=True
            )
        ]
        pairs = zip(moved, elimination.solve(moved), strict=True)
        information = sum(stacks.inner(a, a - solved)[0] for a, solved in pairs)
        if restricted:
            pairs = zip(moved, self.columns, strict=True)
            through = sum(stacks.inner(a, u[:, :, :-1])[0] for a, u in pairs)
            information = information - through @ self.beta_covariance[0] @ np.transpose(through)
        return np.asarray(information)

    def exact_derivatives(
        self, directions: list[Array], slopes: Array, precision: Array, restricted: bool
    ) -> tuple[list[Array], Array]:
        """For one factor alone: the `gradient`, and the `[d, d]` second derivatives.

        K is 1. With A = I − Cov(u) and D a move of Ψ in spherical units, log|H| bends by
        −Σ tr(D A D′A), and BᵀV⁻¹B by Σ Uᵀ(D A D′ + D′A D)U. The rest is from β's own movement,
        which the `gram_slopes` give.
        """
        (move,), (u,), (inverse,) = directions, self.columns, self.elimination.inverse_roots
        count, q = move.shape[:2]
        kept = stacks.plus_identity(-self.covariance.own[0])
        used = stacks.times(self._weights(precision, restricted)[:, None] @ u, stacks.transposed(u))
        unused = kept - used
        pairs = kept.reshape(q * q, -1) @ (used - unused).reshape(q * q, -1).T
        moved = (inverse @ move @ inverse.mT).reshape(count, q * q)
        pairs = pairs.reshape(q, q, q, q).swapaxes(1, 2).reshape(q * q, q * q)
        covariance = self.beta_covariance[0]
        pulls = slopes[:, :-1] @ self.contrast[0]
        information = moved @ pairs @ moved.T - 2 * precision * pulls @ covariance @ pulls.T
        if restricted:
            shares = covariance @ slopes[:, :-1, :-1]
            information -= shares.reshape(count, -1) @ shares.mT.reshape(count, -1).T
        return [inverse.mT @ unused.sum(axis=3) @ inverse], information

    def predicted(self, fixed: Array, loadings: list[Loading]) -> tuple[Array, Array]:
        """The `[K, n]` means of xᵀβ + zᵀb, and their `[K, p, n]` slopes in β once b adjusts."""
        through = np.zeros((len(self.gram), len(fixed) + 1, fixed.shape[1]))
        for loading in loadings:
            root = self.elimination.roots[loading.factor]
            terms = stacks.premultiplied(root.mT, loading.terms * (loading.groups >= 0))
            for term in range(terms.shape[1]):
                columns = self.columns[loading.factor][:, term].take(loading.groups, axis=2)
                through += terms[:, term, None] * columns
        slopes = fixed - through[:, :-1]
        return through[:, -1] + np.vecmat(self.beta, slopes), slopes
