"""What a fit says about each group, and about new rows."""

from collections.abc import Sequence
from typing import Annotated, Literal

from partialpool.api.core import FitCore, Frame, long_running
from partialpool.api.shape import Shape
from partialpool.base.arrays import Array
from partialpool.base.documented import Option, documented
from partialpool.data.source import source_of
from partialpool.results import decisions, groups, population, predict, shape, shares
from partialpool.results import options as o
from partialpool.results.ranks import rank_table


class GroupMethods(FitCore):
    @long_running
    @documented
    def groups(
        self,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        level: o.Level = 0.95,
        given: o.Given = None,
        at: o.At = None,
        relative: o.Relative = False,
    ) -> Frame:
        """One row for each group: its own value, how much it borrowed, and its pooled value.

        A group's value is its average over all the data's rows, on the response's scale.
        `describe` says in words what a table holds.

        Returns
        -------
        DataFrame
            The key, `n`, `own`, `own_se`, `population`, `borrowed`, `estimate`, `se`, `lower`
            and `upper`, sorted by key.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.groups()[["county", "own", "borrowed", "estimate"]].head(2).round(2)
           county   own  borrowed  estimate
        0  AITKIN  0.66      0.62      1.06
        1   ANOKA  0.83      0.12      0.89
        """
        quantity = groups.quantity_of(self._fitted, factor, term, at, relative)
        return self._frame(groups.group_table(self._fitted, quantity, level, given))

    @long_running
    @documented
    def shares(
        self,
        factor: o.Factor = None,
        *,
        level: o.Level = 0.95,
        given: o.Given = None,
        at: o.At = None,
    ) -> Frame:
        """Each group's pooled share of each answer, in a fit of ratings.

        Returns
        -------
        DataFrame
            The key, `level`, `estimate`, `lower` and `upper`. A group's estimates add up to 1.

        Examples
        --------
        >>> fit = pp.ratings("examples/wine.csv", "rating", by="judge")
        >>> fit.shares()["estimate"].head(5).round(1).tolist()
        [0.0, 0.2, 0.3, 0.2, 0.2]
        """
        quantity = groups.quantity_of(self._fitted, factor, None, at)
        return self._frame(shares.share_table(self._fitted, quantity, level, given))

    @long_running
    @documented
    def shape(
        self,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        level: o.Level = 0.95,
        at: o.At = None,
        relative: o.Relative = False,
    ) -> Shape:
        """The shape of the population that the groups' true values come from.

        Returns
        -------
        Shape
            `p_normal` is the chance that it is normal, and 1 where it is taken to be.
            `description` is a sentence. `table` is its density with a band: `value`, `density`,
            `lower` and `upper`.

        Examples
        --------
        >>> pp.means("examples/radon.csv", "log_radon", by="county").shape().description
        'The groups of county give no real evidence against a normal population.'
        """
        fitted, quantity = (
            self._fitted,
            groups.quantity_of(self._fitted, factor, term, at, relative),
        )
        return Shape(
            shape.p_normal(fitted, quantity),
            shape.description(fitted, quantity),
            lambda: self._frame(shape.density_table(fitted, quantity, level)),
        )

    @long_running
    @documented
    def effects(self, factor: o.Factor = None) -> Frame:
        """Each group's deviation from the population, as lme4's `ranef`.

        Returns
        -------
        DataFrame
            The key, `term`, `mode` and its conditional `sd`.

        Examples
        --------
        >>> fit = pp.fit("Reaction ~ Days + (Days | Subject)", "examples/sleepstudy.csv")
        >>> fit.effects().head(2).round(1)
          Subject       term  mode    sd
        0    s308  Intercept   2.3  12.1
        1    s308       Days   9.2   2.3
        """
        return self._frame(population.effect_table(self._fitted, self._design.factor_index(factor)))

    @long_running
    @documented
    def predict(
        self,
        new: Annotated[
            object, Option("Rows with the predictors and groups, in any form that `data` takes.")
        ],
        interval: Annotated[
            Literal["mean", "observation"],
            Option("Whether the interval is for the row's mean, or for one new outcome."),
        ] = "mean",
        *,
        effects: Annotated[
            bool,
            Option(
                "False gives the population's own line and its band, with every group's effect at "
                "0, as `re.form = NA` does in R. The rows then need no groups."
            ),
        ] = True,
        level: o.Level = 0.95,
        given: o.Given = None,
    ) -> Frame:
        """Predicts new rows. A new group gets the population's value and its spread.

        Returns
        -------
        DataFrame
            For each row: `estimate`, `se`, `lower`, `upper`, and whether its groups were `seen`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.predict({"county": ["ANOKA", "ELSEWHERE"]})[["estimate", "seen"]].round(2)
           estimate   seen
        0      0.89   True
        1      1.31  False
        """
        table, _ = predict.predict(self._fitted, source_of(new), interval, level, given, effects)
        return self._frame(table)

    @long_running
    @documented
    def poststratify(
        self,
        cells: Annotated[
            object, Option("The population: a row for each cell, with its predictors and groups.")
        ],
        size: Annotated[str, Option("The column of `cells` that holds how many are in each.")],
        by: Annotated[
            str | Sequence[str] | None,
            Option("Columns of `cells`, for an average in each of their levels. By default, one."),
        ] = None,
        *,
        level: o.Level = 0.95,
        given: o.Given = None,
    ) -> Frame:
        """Averages the cells of a population by their sizes. Groups with no data are allowed.

        Returns
        -------
        DataFrame
            `by`, the total size `n`, `estimate`, `se`, `lower`, `upper`, and the share of the size
            whose groups were `seen` in the data.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county", adjust="~ floor")
        >>> homes = {"county": ["ANOKA", "ANOKA", "NEW"], "floor": [0, 1, 0], "n": [70, 10, 20]}
        >>> fit.poststratify(homes, size="n")[["n", "estimate", "seen"]].round(1)
               n  estimate  seen
        0  100.0       1.0   0.8
        """
        from partialpool.results.poststratify import poststratify

        names = [by] if isinstance(by, str) else list(by or ())
        return self._frame(poststratify(self._fitted, source_of(cells), size, names, level, given))

    @long_running
    @documented
    def overall(self, *, level: o.Level = 0.95, given: o.Given = None) -> Frame:
        """The effect over all the groups, in a fit by `differences`.

        Returns
        -------
        DataFrame
            `of`, `estimate`, `lower` and `upper`, on the table's scale: for all rows, for a typical
            group, and for a new group, whose interval shows how much the effect really varies.

        Examples
        --------
        >>> fit = pp.differences("examples/radon.csv", "log_radon", between="floor", by="county")
        >>> fit.overall()["of"].tolist()
        ['all rows', 'a typical group', 'a new group']
        """
        from partialpool.results.differences import overall_table

        return self._frame(overall_table(self._fitted, level, given))

    @long_running
    @documented
    def explain(
        self,
        group: o.Group,
        factor: o.Factor = None,
        term: o.Term = None,
        *,
        at: o.At = None,
        relative: o.Relative = False,
    ) -> str:
        """Says how much a group borrowed, from whom and why, and what would change that.

        Returns
        -------
        str
            A paragraph.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.explain("ANOKA").partition(" (")[0]
        'County ANOKA borrowed 12% from the population'
        """
        from partialpool.results.explain import explain

        return explain(
            self._fitted, groups.quantity_of(self._fitted, factor, term, at, relative), group
        )

    @long_running
    @documented
    def draws(
        self,
        n: o.Draws = 4000,
        seed: o.Seed = 0,
        *,
        factor: o.Factor = None,
        term: o.Term = None,
        given: o.Given = None,
        at: o.At = None,
        relative: o.Relative = False,
    ) -> Array:
        """Draws all the groups' values together from the posterior.

        Returns
        -------
        ndarray
            `n` × groups, in the order of `groups()`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.draws(100).shape
        (100, 85)
        """
        return decisions.draws(
            self._fitted,
            groups.quantity_of(self._fitted, factor, term, at, relative),
            n,
            seed,
            given,
        )

    @long_running
    @documented
    def ranks(
        self,
        top: Annotated[
            int | None, Option("Adds each group's chance of being among this many largest.")
        ] = None,
        *,
        factor: o.Factor = None,
        term: o.Term = None,
        level: o.Level = 0.95,
        seed: o.Seed = 0,
        given: o.Given = None,
        at: o.At = None,
        relative: o.Relative = False,
    ) -> Frame:
        """Each group's rank, with the range of ranks that it could hold. 1 is the largest.

        Returns
        -------
        DataFrame
            The key, the expected `rank`, `lower`, `upper` and, with `top`, `p_top`.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> list(fit.ranks(top=3).columns)
        ['trial', 'rank', 'lower', 'upper', 'p_top']
        """
        quantity = groups.quantity_of(self._fitted, factor, term, at, relative)
        return self._frame(rank_table(self._fitted, quantity, top, level, seed, given))

    @long_running
    @documented
    def contrast(
        self,
        a: o.Group,
        b: o.Group,
        *,
        factor: o.Factor = None,
        term: o.Term = None,
        level: o.Level = 0.95,
        seed: o.Seed = 0,
        given: o.Given = None,
        at: o.At = None,
        relative: o.Relative = False,
    ) -> Frame:
        """Compares two groups: `a` less `b`.

        Returns
        -------
        DataFrame
            One row: `a`, `b`, `estimate`, `se`, `lower`, `upper`, and the chance `p_greater`.

        Examples
        --------
        >>> fit = pp.means("examples/radon.csv", "log_radon", by="county")
        >>> fit.contrast("BLUE EARTH", "LAKE")[["estimate", "p_greater"]].round(1)
           estimate  p_greater
        0       1.0        1.0
        """
        quantity = groups.quantity_of(self._fitted, factor, term, at, relative)
        return self._frame(decisions.contrast(self._fitted, quantity, a, b, level, seed, given))

    @long_running
    @documented
    def exceeds(
        self,
        threshold: Annotated[float, Option("In the table's units.")],
        *,
        factor: o.Factor = None,
        term: o.Term = None,
        given: o.Given = None,
        at: o.At = None,
        relative: o.Relative = False,
    ) -> Frame:
        """Each group's chance of lying above a threshold.

        Returns
        -------
        DataFrame
            The key, `p_above` and `fdr`. Flag the groups whose `fdr` is under the share of false
            flags that you accept.

        Examples
        --------
        >>> fit = pp.estimates("examples/bcg.csv", "yi", se="sei", by="trial")
        >>> fit.exceeds(0).head(2).round(2)
          trial  p_above   fdr
        0   t01     0.03  0.75
        1   t02     0.00  0.87
        """
        quantity = groups.quantity_of(self._fitted, factor, term, at, relative)
        return self._frame(decisions.exceeds(self._fitted, quantity, threshold, given))
