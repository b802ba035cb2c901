"""Parameters that the data cannot fix are refused with the cause, or reported as a boundary."""

import numpy as np
import pandas as pd
import pytest
from support import close, same_tables

import partialpool as pp


def visits():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"s": np.repeat(np.arange(40), 3), "year": np.tile([2001, 2002, 2004], 40)}
    )
    return frame.assign(
        visit=frame["year"].map({2001: "a", 2002: "b", 2004: "c"}),
        site=frame["s"] % 4,
        arm=np.where(frame["s"] % 2, "new", "old"),
        x=rng.normal(size=120),
        y=rng.normal(size=40)[frame["s"]] + rng.normal(size=120),
        k=rng.binomial(5, 0.5, 120),
    )


@pytest.mark.parametrize(
    ("random", "kept"),
    [
        ("(0 + visit | s)", "s >= 0"),
        ("(visit | s)", "s > 5 or visit != 'b'"),
        ("(0 + visit || s)", "s >= 0"),
        ("(1 | site) + (0 + visit | s)", "s >= 0"),
    ],
)
def test_effects_that_can_stand_in_for_the_noise_are_refused(random, kept):
    with pytest.raises(pp.PartialPoolError, match="cannot be told apart from the noise"):
        pp.fit(f"y ~ visit + {random}", visits().query(kept))


def test_two_rows_a_group_fix_sigma_only_where_their_spans_differ():
    pairs = visits().query("visit != 'b'")
    assert pp.fit("y ~ x + (x | s)", pairs).sigma > 0
    with pytest.raises(pp.PartialPoolError, match="cannot be told apart"):
        pp.fit("y ~ year + (year | s)", pairs)


@pytest.mark.parametrize(
    ("fixed", "rows", "count", "cause"),
    [
        ("visit", "visit == 'a'", 0, "no events in 'a',"),
        ("x + visit", "visit != 'b'", 0, "no events in 'a', 'c',"),
        ("arm + visit", "arm == 'new'", 5, "no failures in 'new',"),
        ("arm * visit", "arm == 'new' and visit == 'a'", 0, "no events in 'new:a',"),
    ],
)
def test_separation_names_the_category_even_if_it_is_the_baseline(fixed, rows, count, cause):
    frame = visits()
    frame.loc[frame.eval(rows), "k"] = count
    with pytest.raises(pp.PartialPoolError, match=cause):
        pp.fit(f"cbind(k, 5 - k) ~ {fixed} + (1 | s)", frame, "binomial")


def test_slopes_under_a_random_walk_are_the_mean_steps():
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(6, 9))
    steps[:, 1:] += 0.5 * steps[:, :-1]  # smoother than any AR(1)
    walks = (steps + 3 * rng.normal(size=(6, 1))).cumsum(axis=1)
    frame = pd.DataFrame({"g": np.repeat(range(6), 9), "t": [*range(9)] * 6, "y": walks.ravel()})
    fit, again = (pp.slopes(f, "y", x="t", by="g", ar1="t") for f in (frame, frame[::-1]))
    assert "random walk" in fit.notes[0]
    close(fit.groups()["own"], np.diff(walks).mean(axis=1), 0, 1e-4)
    close(again.rho, fit.rho, 1e-5)
    same_tables(again.groups(), fit.groups(), 1e-4)
