"""Whether a set of images as a whole differs from those that a model knows, judged by the gate's verdicts."""

from collections import Counter

import pandas as pd

from lesion.ensemble.gate import Verdict

# The gate is set to flag 1% of images like its own. Test rows have shown up to 2.4%.
USUAL_SHARE = 0.03
FEWEST_IMAGES = 20
_STANDARD_ERRORS = 2
# A probe's errors are set to no rate: a weak trunk's has doubted a sixth of its own test rows.
_TELLING_SHARE_OF_OTHER_KIND = 1 / 3


def shift_warning(verdicts: Counter[int], groups: pd.Series) -> str | None:
    """From the number of images with each verdict, and each image's group. None unless chance cannot explain them.

    A blank image, or one with no lesion, says nothing of its clinic and is not counted.
    """
    flagged = verdicts[Verdict.UNFAMILIAR] + verdicts[Verdict.UNLIKE]
    images = flagged + verdicts[Verdict.FAMILIAR]
    other_kind = verdicts[Verdict.KIND_IN_DOUBT] + verdicts[Verdict.OTHER_KIND]
    if other_kind > _TELLING_SHARE_OF_OTHER_KIND * (images + other_kind):
        flagged, images = flagged + other_kind, images + other_kind
    if images < FEWEST_IMAGES:
        return None
    # One lesion's photographs stand out together, so they count as one case (Kish's design effect).
    group_size = (groups.value_counts() ** 2).sum() / len(groups)
    error = (USUAL_SHARE * (1 - USUAL_SHARE) * group_size / images) ** 0.5
    if flagged / images <= USUAL_SHARE + _STANDARD_ERRORS * error:
        return None
    return (
        f"These images as a whole differ from the model's training images: {flagged:,} of {images:,} "
        f"({flagged / images:.0%}) stand out, where 1% to {USUAL_SHARE:.0%} is usual. Its scores and thresholds may "
        "not hold here. Check them on labelled cases with `lesion evaluate`, and refit them with `lesion calibrate`."
    )
