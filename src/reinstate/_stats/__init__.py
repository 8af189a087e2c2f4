"""Arrays and tables in, statistics out. Everything here is a pure function; docs/statistics.md gives the methods."""

from reinstate._stats.dependence import Dependence
from reinstate._stats.dominance import reinstatement_score
from reinstate._stats.intervals import (
    Estimate,
    difference_of_independent,
    mean_interval,
    paired_difference,
    rank_agreement,
    share_interval,
    slope_test,
)
from reinstate._stats.kendall import kendall_tau
from reinstate._stats.lags import LAGS, lag_curve, lag_dependence, lag_effects
from reinstate._stats.localization import Localization, localize
from reinstate._stats.one_head import scores_with_direction, tau_with_direction
from reinstate._stats.pairs import (
    choice_scores,
    edited_margins,
    edited_preferences,
    pair_dependence,
    pairs_table,
    score,
)
from reinstate._stats.sweep import sweep_table

__all__ = [
    "LAGS",
    "Dependence",
    "Estimate",
    "Localization",
    "choice_scores",
    "difference_of_independent",
    "edited_margins",
    "edited_preferences",
    "kendall_tau",
    "lag_curve",
    "lag_dependence",
    "lag_effects",
    "localize",
    "mean_interval",
    "pair_dependence",
    "paired_difference",
    "pairs_table",
    "rank_agreement",
    "reinstatement_score",
    "score",
    "scores_with_direction",
    "share_interval",
    "slope_test",
    "sweep_table",
    "tau_with_direction",
]
