"""Fitting a run's model again without each clinic, and answering for that clinic with it.

The masks and the trunks' features are the run's own. All that is fitted on them is fitted anew.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from lesion.ensemble.gate import summaries_of
from lesion.ensemble.weights import weighted_vote
from lesion.evaluation.clinics import Refit, UnseenClinics
from lesion.evaluation.scored import Scored
from lesion.inference.manifest import MemberEntry
from lesion.pipeline.clinics import HoldOut, HoldOutPlan
from lesion.pipeline.cohort import Cohort
from lesion.pipeline.context import Context
from lesion.pipeline.ensemble import Ensemble, Features, fit_members, fit_side, with_side
from lesion.pipeline.lesion_answers import without_metadata
from lesion.pipeline.safeguards import Safeguards, fit_safeguards, outline_verdicts
from lesion.pipeline.shard_jobs import held_out_job, run_jobs, stored
from lesion.system.arrays import Batch, concatenate
from lesion.system.progress import say
from lesion.system.shards import Shards
from lesion.training.rows import Rows

_DECISIONS = ("prediction", "malignant_probability", "refer", "verdict")
_OUTPUTS = ("probabilities", "image_only_probabilities")


def _refit(context: Context, features: Features, hold_out: HoldOut) -> Ensemble:
    cases = features.cases.iloc[hold_out.training].reset_index(drop=True)
    labels = pd.Index(hold_out.classes).get_indexer(cases["label"]).astype(np.int64)
    rows = features.rows.subset(hold_out.training).with_columns({"fold": hold_out.folds, "label": labels})
    side = fit_side(context.recipe, cases, rows)
    others = replace(features, cases=cases, rows=with_side(side, cases, rows), side=side)
    return fit_members(context, others, len(hold_out.classes))


def _predict(context: Context, entries: list[MemberEntry], rows: Rows) -> list[Shards]:
    jobs = [held_out_job(entry, rows, context) for entry in entries]
    run_jobs("Predicting at the clinic", jobs, context)
    return [stored([job], ["member_masks"] * entry.gives_mask) for job, entry in zip(jobs, entries, strict=True)]


def _votes(context: Context, ensemble: Ensemble, rows: Rows) -> list[np.ndarray]:
    """With and without the metadata. As in a model that ships, each member is the mean of its folds."""
    weights = ensemble.voting.weights
    stores = _predict(context, [ensemble.members[name].entry for name in weights], rows)
    informed, image_only = (np.stack([store.take(name, rows.ids) for store in stores], axis=1) for name in _OUTPUTS)
    if not (stacker := ensemble.voting.stacker):
        return [weighted_vote(members, np.array(list(weights.values()))) for members in (informed, image_only)]
    rows = rows.with_columns({"member_probabilities": informed, "image_only_member_probabilities": image_only})
    [store] = _predict(context, [stacker.entry], rows.with_stores(stores))
    return [store.take(name, rows.ids) for name in _OUTPUTS]


def _evidence(context: Context, ensemble: Ensemble, safeguards: Safeguards, rows: Rows) -> Batch:
    verdicts = outline_verdicts(ensemble.features.segmenter.entry, rows)
    evidence = {"verdict": verdicts, "photographs": np.zeros_like(verdicts)}
    if gate := safeguards.gate:
        [features] = rows.take([f"features/{context.recipe.gate}"]).values()
        summaries = summaries_of(features)
        evidence = {"verdict": np.maximum(verdicts, gate(summaries)), "photographs": gate.kinds_of(summaries)}
    vote, image_only = _votes(context, ensemble, rows)
    return evidence | {"vote": vote, "image_only_vote": image_only, "has_metadata": rows.columns["known"].sum(1) > 0}


def _in_classes(answers: Batch, learnt: list[str], classes: list[str]) -> Batch:
    """A model's answers in terms of the run's classes, which include those that it `learnt`."""
    places = pd.Index(classes).get_indexer(learnt)
    spread = {name: answers[name] @ np.eye(len(classes))[places] for name in ("probabilities", "vote")}
    decisions = {name: answers[name] for name in _DECISIONS if name in answers}
    return decisions | spread | {"prediction": places[answers["prediction"]]}


def score_unseen_clinics(
    context: Context, cohort: Cohort, features: Features, plan: HoldOutPlan, out_of_fold: Scored
) -> UnseenClinics:
    refits, informed, image_only = dict[str, Refit](), list[Batch](), list[Batch]()
    for number, (name, hold_out) in enumerate(plan.clinics.items(), 1):
        say(f"Training without {name} (clinic {number} of {len(plan.clinics)}).")
        ensemble = _refit(context, features, hold_out)
        safeguards = fit_safeguards(context.recipe, ensemble, np.isin(hold_out.classes, cohort.malignant))
        cases, rows = features.cases.iloc[hold_out.scored], features.rows.subset(hold_out.scored)
        evidence = _evidence(context, ensemble, safeguards, with_side(ensemble.features.side, cases, rows))
        for answers, own in ((informed, evidence), (image_only, without_metadata(evidence))):
            answers.append(_in_classes(safeguards.calibration.answer(own), hold_out.classes, cohort.classes))
        refits[name] = Refit(
            training_images=len(hold_out.training),
            related_images=hold_out.related,
            segmenter_images=int((~features.segmenter.unseen[hold_out.scored]).sum()),
            unlearnt_classes=[label for label in cohort.classes if label not in hold_out.classes],
            refers_everything=safeguards.calibration.with_metadata.refer_threshold == 0,
        )
    scored = [hold_out.scored for hold_out in plan.clinics.values()]
    home, found = out_of_fold.subset(np.concatenate(scored)), concatenate(informed)
    cases = home.cases.assign(clinic=np.repeat(list(plan.clinics), list(map(len, scored))))
    unseen = Scored(cases, home.labels, {}, {}, found, concatenate(image_only), {}, found["verdict"])
    return UnseenClinics(plan.column, refits, plan.skipped, plan.images_without_clinic, unseen, home)
