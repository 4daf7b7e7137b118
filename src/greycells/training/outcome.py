"""What training tells its user after the last step."""

import logging

from greycells.training.records import TrainingRecord

logger = logging.getLogger("greycells")


def report_outcome(record: TrainingRecord) -> None:
    """The score beside the baseline's, and what it was measured on."""
    if record.is_held_out is False:
        logger.info(
            "Nothing was held out for validation, since there is too little data. "
            "The scores are of the training data, and say nothing about new data."
        )
    if (found := record.comparison) is None:
        return
    score, baseline = (f"{n:#.4g}".removesuffix(".") for n in (found.score, found.baseline_score))
    logger.info(
        f"{'Validation' if record.is_held_out else 'Training'} {found.metric}: {score}, "
        f"against {baseline} for the baseline ({found.baseline})."
    )
    if not found.beats_baseline:
        logger.warning(
            f"The model has not beaten the baseline ({found.baseline}) by more than chance could. "
            "Check that the data was read as you meant, or give it more data or more steps."
        )
