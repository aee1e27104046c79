"""Which features work together. docs/choosing-a-model.md has the same as a table."""

from collections.abc import Collection

STUDENT, LOW_RANK, BACKGROUND = "StudentMixture", 'covariance_type="low_rank"', "background"
CONSTRAINED = "mclust's eight further covariance types"
MISSING, ERRORS, ONLINE = 'missing="marginalize"', "error_covariance", "partial_fit"
PRIOR, SHRINKAGE, LABELS = "prior", "shrinkage", "labels"

_REFUSED = {
    MISSING: (STUDENT, LOW_RANK, BACKGROUND),
    ERRORS: (STUDENT, LOW_RANK),
    ONLINE: (STUDENT, PRIOR, SHRINKAGE),
    PRIOR: (STUDENT, LOW_RANK, CONSTRAINED, SHRINKAGE),
    LOW_RANK: (STUDENT, SHRINKAGE),
}


def check_together(features: Collection[str]) -> None:
    for feature in features:
        for other in _REFUSED.get(feature, ()):
            if other in features:
                raise ValueError(f"{feature} does not work with {other}. Leave one of them out.")
