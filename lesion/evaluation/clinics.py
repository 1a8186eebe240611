"""Scores at clinics that a model never saw, beside the out-of-fold ones: `unseen_clinics` in metrics.json."""

from dataclasses import dataclass

import numpy as np

from lesion.evaluation.paired import Paired
from lesion.evaluation.scored import Scored
from lesion.evaluation.statistics import Bootstrap, Metrics, difference_draws, estimates


@dataclass(frozen=True)
class Refit:
    """The model that answered for one clinic."""

    training_images: int
    related_images: int  # of other clinics, left out because they share a group with one of this clinic's
    segmenter_images: int  # of this clinic, in groups whose outlines the run's segmenter learnt
    unlearnt_classes: list[str]
    refers_everything: bool


@dataclass(frozen=True)
class UnseenClinics:
    column: str
    refits: dict[str, Refit]
    skipped: dict[str, str]  # clinic → why it was not held out
    images_without_clinic: int
    unseen: Scored  # Its cases have a `clinic`.
    out_of_fold: Scored  # of the same cases


def _estimate(rows: np.ndarray, unseen: np.ndarray, out_of_fold: np.ndarray, difference: np.ndarray) -> Metrics:
    return {"images": int(rows.sum())} | estimates(unseen=unseen, out_of_fold=out_of_fold, difference=difference)


class _Clinic:
    """Each score is None where no image defines it."""

    def __init__(self, study: UnseenClinics, rows: np.ndarray, classes: list[str], malignant: list[str]) -> None:
        self.unseen, self.home = study.unseen.subset(rows), study.out_of_fold.subset(rows)
        self.cases, self.classes, self.malignant = self.unseen.cases, classes, malignant
        self.bootstrap, self.cancer = Bootstrap(self.cases["group"]), self.cases["label"].isin(malignant).to_numpy()
        pairs = zip(self.cases["clinic"], self.cases["label"], strict=True)
        self.learnt = np.array([label not in study.refits[clinic].unlearnt_classes for clinic, label in pairs])

    def _score(self, name: str, rows: np.ndarray, labels: np.ndarray | None, cancer: np.ndarray | None) -> Metrics:
        paired = Paired(self.bootstrap.subset(rows), labels, len(self.classes), cancer)
        answers = self.unseen.subset(rows).answers, self.home.subset(rows).answers
        unseen, home = (paired.draws(own)[name] for own in answers)
        return _estimate(rows, unseen, home, paired.gains(*answers)[name])

    def _share(self, rows: np.ndarray, unseen: np.ndarray, home: np.ndarray) -> Metrics | None:
        if not rows.any():
            return None
        own, unseen, home = self.bootstrap.subset(rows), unseen[rows], home[rows]
        difference = difference_draws(own, np.ones(len(home), bool), unseen, home)
        return _estimate(rows, own.mean(unseen), own.mean(home), difference)

    def _referral(self) -> Metrics:
        if not self.malignant:
            return {"malignant_auc": None, "referred": {}, "benign_cleared": None}
        cancer, unseen, home = self.cancer, self.unseen.answers["refer"], self.home.answers["refer"]
        mixed, labels = cancer.any() and not cancer.all(), self.cases["label"].to_numpy()
        return {
            "malignant_auc": self._score("malignant_auc", np.ones_like(cancer), None, cancer) if mixed else None,
            "referred": {name: self._share(labels == name, unseen, home) for name in self.malignant},
            "benign_cleared": self._share(~cancer, ~unseen, ~home),
        }

    def metrics(self) -> Metrics:
        learnt, every = self.learnt, np.ones_like(self.learnt)
        accuracy = self._score("balanced_accuracy", learnt, self.unseen.labels[learnt], None) if learnt.any() else None
        return {
            "images": len(self.cases),
            "groups": self.bootstrap.groups,
            "classes": {name: int((self.cases["label"] == name).sum()) for name in self.classes},
            "balanced_accuracy": accuracy,
            **self._referral(),
            "unfamiliar": self._share(every, self.unseen.unfamiliar, self.home.unfamiliar),
            "refused": self._share(every, self.unseen.refused, self.home.refused),
        }


def clinic_scores(study: UnseenClinics, classes: list[str], malignant: list[str]) -> Metrics:
    """`all` pools the images of the clinics, each answered by its own refitted model."""
    names = study.unseen.cases["clinic"].to_numpy()
    return {
        "column": study.column,
        "images_without_clinic": study.images_without_clinic,
        "skipped": study.skipped,
        "all": _Clinic(study, np.ones(len(names), bool), classes, malignant).metrics(),
        "clinics": {
            name: _Clinic(study, names == name, classes, malignant).metrics() | vars(refit)
            for name, refit in study.refits.items()
        },
    }
