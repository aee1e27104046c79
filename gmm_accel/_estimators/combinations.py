"""The pairs of features that are refused, because no exact EM step for them is implemented."""

from collections.abc import Collection

STUDENT, LOW_RANK = "StudentMixture", 'covariance_type="low_rank"'
CONSTRAINED = "mclust's eight further covariance types"
ERRORS, ONLINE, PRIOR, SHRINKAGE = "error_covariance", "partial_fit", "prior", "shrinkage"
CENSORING, BACKGROUND = "censoring", "background"

REFUSED = {
    CENSORING: (STUDENT, LOW_RANK, BACKGROUND, ERRORS),
    ERRORS: (STUDENT, LOW_RANK),
    ONLINE: (STUDENT,),
    PRIOR: (STUDENT, LOW_RANK, CONSTRAINED),
    LOW_RANK: (STUDENT, SHRINKAGE),
}


def check_together(features: Collection[str]) -> None:
    for feature in features:
        for other in REFUSED.get(feature, ()):
            if other in features:
                raise ValueError(f"{feature} does not work with {other}. Leave one of them out.")
