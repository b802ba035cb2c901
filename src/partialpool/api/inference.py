"""A fit's tests, intervals and simulations."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from partialpool.api.core import FitCore, Frame, long_running
from partialpool.base.arrays import Array
from partialpool.base.documented import Option, documented
from partialpool.base.errors import require_choice, require_number
from partialpool.data.table import Table
from partialpool.fitting.fitted import Fitted
from partialpool.results import options as o

if TYPE_CHECKING:
    from partialpool.inference.marginal_means import Margins

MeansMethod = Literal["satterthwaite", "kenward-roger", "cr2", "wald"]
TestMethod = Literal[MeansMethod, "lr"]
_TestDf = Annotated[
    TestMethod,
    Option("The method of the test. Satterthwaite's is Wald's test for counts. CR2 is robust to "
           'any dependence within the outermost groups. "lr" takes p from a likelihood ratio, by '
           "maximum likelihood."),
]  # fmt: skip
_MeansDf = Annotated[
    MeansMethod, Option("The method for errors and degrees of freedom. See `tests`.")
]
_MeansAt = Annotated[
    Mapping[str, Any] | None,
    Option("A value, or a list of values, for any predictor. A list for a column of `by` gives a "
           "row for each value, and any other list is averaged over."),
]  # fmt: skip


class Inference(FitCore):
    def _for_test(self, df: TestMethod) -> Fitted:
        if df in ("lr", "kenward-roger", "cr2"):
            self._design.require_independent(f"A test by {df!r}")
            self._design.spec.require_likelihood(f"df={df!r}")
        return self._with_rows if df == "cr2" else self._fitted

    def _margins(
        self,
        table: Callable[["Margins"], Table],
        at: Mapping[str, Any] | None,
        df: MeansMethod,
        level: float,
    ) -> Frame:
        """Reads the rows again only if their sums do not say where a column stands."""
        from partialpool.inference.grid import UnknownMean
        from partialpool.inference.marginal_means import Margins

        self._design.spec.require_outcomes("A marginal mean")
        try:
            return self._frame(table(Margins(self._for_test(df), at, df, level)))
        except UnknownMean:
            if not self._can_read_rows:
                raise
        return self._frame(table(Margins(self._with_rows, at, df, level)))

    @long_running
    def summary(self) -> str:
        """The model as a paper reports it, in the order of lme4's and metafor's summaries.

        Returns
        -------
        str
            The method, log-likelihood, AIC and BIC; the random effects; a meta-analysis's
            heterogeneity; and the fixed effects with their t or z.

        Examples
        --------
        >>> import partialpool as pp
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> print(fit.summary())  # doctest: +ELLIPSIS
        Linear mixed model, fitted by REML
        ...
        """
        from partialpool.present.summary import summary_text

        return summary_text(self._fitted)

    @long_running
    @documented
    def tests(self, df: _TestDf = "satterthwaite", *, level: o.Level = 0.95) -> Frame:
        """The table `fixed`, by another method.

        Returns
        -------
        DataFrame
            `term`, `estimate`, `se`, `df`, `p`, `lower`, `upper`, and `chi2` under "lr".

        Examples
        --------
        >>> import partialpool as pp
        >>> fit = pp.fit("Reaction ~ Days + (1 | Subject)", "examples/sleepstudy.csv")
        >>> fit.tests("cr2")[["term", "estimate", "se", "df"]].round(2)
                term  estimate    se    df
        0  Intercept    251.41  6.82  17.0
        1       Days     10.47  1.55  17.0
        """
        from partialpool.inference.hypotheses import tests

        return self._frame(tests(self._for_test(df), df, level))

    @long_running
    @documented
    def anova(self, df: _TestDf = "satterthwaite") -> Frame:
        """Type III tests of the fixed terms, which no order of the levels changes.

        Returns
        -------
        DataFrame
            `term`, `f`, `num_df`, `den_df`, `p`, and `chi2` under "lr". A term that cannot be
            told from the others has a `num_df` of 0, and no test.

        Examples
        --------
        >>> import partialpool as pp
        >>> formula = "angle ~ recipe * temperature + (1 | recipe:replicate)"
        >>> fit = pp.fit(formula, "examples/cake.csv")
        >>> fit.anova().round(2)
                         term      f  num_df  den_df     p
        0              recipe   0.25     2.0    42.0  0.78
        1         temperature  20.52     5.0   210.0  0.00
        2  recipe:temperature   1.01    10.0   210.0  0.44
        """
        from partialpool.inference.hypotheses import anova

        return self._frame(anova(self._for_test(df), df))

    @long_running
    @documented
    def hypothesis(
        self,
        weights: Annotated[
            str | Mapping[str, float] | Sequence[str | Mapping[str, float]],
            Option("A term of `fixed`, a weight for each of some terms, or a list of either."),
        ],
        equals: Annotated[
            float | Sequence[float], Option("The value of each combination under the hypothesis.")
        ] = 0.0,
        *,
        df: _TestDf = "satterthwaite",
    ) -> Frame:
        """Tests a combination of fixed effects, or several jointly.

        Returns
        -------
        DataFrame
            One row: `estimate` and `se` (for one combination), `f`, `num_df`, `den_df`, `p`, and
            `chi2` under "lr".

        Examples
        --------
        >>> import partialpool as pp
        >>> formula = "angle ~ recipe * temperature + (1 | recipe:replicate)"
        >>> fit = pp.fit(formula, "examples/cake.csv")
        >>> fit.hypothesis({"temperature[T.t225]": 1, "temperature[T.t215]": -1}).round(2)
           estimate    se     f  num_df  den_df     p
        0      -3.6  1.65  4.75     1.0   210.0  0.03
        """
        from partialpool.inference.hypotheses import hypothesis

        return self._frame(hypothesis(self._for_test(df), weights, equals, df))

    @long_running
    @documented
    def marginal_means(
        self,
        by: Annotated[
            str | Sequence[str],
            Option("Columns of the fixed part: categories, numbers, or columns inside `factor()`."),
        ],
        *,
        at: _MeansAt = None,
        scale: Annotated[
            Literal["response", "link"],
            Option(
                "'response' gives proportions and rates, and takes a response such as `log(y)` "
                "back to y, which gives geometric means. 'link' leaves the means on the model's "
                "own scale."
            ),
        ] = "response",
        df: _MeansDf = "satterthwaite",
        level: o.Level = 0.95,
    ) -> Frame:
        """The mean at each level of some predictors, as R's emmeans gives it.

        Other categories are averaged evenly, as are numbers that have only two values. Other
        numbers stand at their plain means, and the groups' effects at 0.

        Returns
        -------
        DataFrame
            The columns of `by`, `estimate`, `se`, `df`, `lower`, `upper`. These are missing for
            a mean that the data cannot estimate, such as one that needs an empty cell.

        Examples
        --------
        >>> import partialpool as pp
        >>> formula = "angle ~ recipe * temperature + (1 | recipe:replicate)"
        >>> fit = pp.fit(formula, "examples/cake.csv")
        >>> fit.marginal_means("recipe", at={"temperature": ["t215", "t225"]}).round(1)
          recipe  estimate   se    df  lower  upper
        0      A      36.9  1.9  55.4   33.1   40.6
        1      B      34.9  1.9  55.4   31.1   38.6
        2      C      35.1  1.9  55.4   31.3   38.8
        """
        return self._margins(lambda margins: margins.means(by, scale), at, df, level)

    @long_running
    @documented
    def marginal_slopes(
        self,
        x: Annotated[
            str,
            Option(
                "A numeric column. A curve's slope is taken at the column's mean, or where "
                "`at` says."
            ),
        ],
        by: Annotated[
            str | Sequence[str] | None,
            Option(
                "As for `marginal_means`. Without it there is one slope, averaged over the "
                "categories."
            ),
        ] = None,
        *,
        at: _MeansAt = None,
        df: _MeansDf = "satterthwaite",
        level: o.Level = 0.95,
    ) -> Frame:
        """The slope along a number at each level of some predictors, as emmeans' `emtrends`.

        Returns
        -------
        DataFrame
            The columns of `marginal_means`, on the link scale.

        Examples
        --------
        >>> import partialpool as pp
        >>> fit = pp.fit("Reaction ~ poly(Days, 2) + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.marginal_slopes("Days", "Days", at={"Days": [1, 8]}).round(1)
           Days  estimate   se    df  lower  upper
        0     1       8.1  2.4  79.7    3.3   12.9
        1     8      12.8  2.4  79.7    8.1   17.6
        """
        return self._margins(lambda margins: margins.slopes(x, by), at, df, level)

    @long_running
    @documented
    def pairwise(
        self,
        by: Annotated[
            str | Sequence[str],
            Option("The columns whose levels are compared, as for `marginal_means`."),
        ],
        within: Annotated[
            str | Sequence[str] | None,
            Option(
                "Compares within each level of these columns. Each is a family of its own for "
                "`adjust`."
            ),
        ] = None,
        against: Annotated[
            Any,
            Option(
                "Compares each other level with this one. For several columns of `by`, give a "
                "tuple."
            ),
        ] = None,
        adjust: Annotated[
            Literal["tukey", "sidak", "holm", "bonferroni", "fdr", "none"],
            Option(
                "The method behind `p_adjusted`. Tukey's is for all pairs, so with `against` it "
                "becomes Šidák's. The intervals are not adjusted."
            ),
        ] = "tukey",
        ratios: Annotated[
            bool,
            Option(
                "Gives a over b: odds ratios under a logit link, rate ratios under a log link, "
                "and ratios of geometric means for a response such as `log(y)`."
            ),
        ] = False,
        *,
        at: _MeansAt = None,
        df: _MeansDf = "satterthwaite",
        level: o.Level = 0.95,
    ) -> Frame:
        """The differences between marginal means, on the link scale.

        Returns
        -------
        DataFrame
            The columns of `within`, `a`, `b`, `estimate` (a less b), `se`, `df`, `p`, `lower`,
            `upper`, `p_adjusted`.

        Examples
        --------
        >>> import partialpool as pp
        >>> formula = "angle ~ recipe * temperature + (1 | recipe:replicate)"
        >>> fit = pp.fit(formula, "examples/cake.csv")
        >>> fit.pairwise("recipe", against="A")[["a", "b", "estimate", "p_adjusted"]].round(2)
           a  b  estimate  p_adjusted
        0  B  A     -1.48        0.80
        1  C  A     -1.52        0.79
        """
        from partialpool.inference.marginal_means import Pairing

        pairing = Pairing(within, against, adjust, ratios)
        return self._margins(lambda margins: margins.pairs(by, pairing), at, df, level)

    @long_running
    @documented
    def confint(
        self,
        method: Annotated[
            Literal["profile", "bootstrap"],
            Option("By the profile likelihood, or by the parametric bootstrap."),
        ] = "profile",
        *,
        level: o.Level = 0.95,
        runs: Annotated[int, Option("The bootstrap's refits.")] = 1000,
        seed: o.Seed = 0,
    ) -> Frame:
        """Intervals for every parameter.

        Returns
        -------
        DataFrame
            `parameter`, `lower` and `upper`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.confint().round(2)
                     parameter  lower  upper
        0  sd:county:Intercept   0.22   0.41
        1                sigma   0.76   0.84
        2            Intercept   1.22   1.41
        """
        from partialpool.inference.profile import profile
        from partialpool.inference.simulation import bootstrap

        require_choice("method", method, ("profile", "bootstrap"))
        require_number("level", level, above=0, below=1)
        self._design.require_independent("confint()")
        if method == "profile":
            return self._frame(profile(self._fitted, level))
        self._design.spec.require_likelihood("The bootstrap")
        return self._frame(bootstrap(self._with_rows, level, runs, seed))

    @long_running
    @documented
    def simulate(self, n: o.Draws = 1, seed: o.Seed = 0) -> Array:
        """Draws new outcomes for the rows, with new group effects each time.

        Returns
        -------
        ndarray
            `n` × rows.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.simulate(3).shape
        (3, 919)
        """
        from partialpool.inference.simulation import simulate

        self._design.spec.require_likelihood("simulate()")
        self._design.require_independent("simulate()")
        return simulate(self._with_rows, n, seed)
