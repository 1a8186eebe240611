"""The methods section of a paper, written from metrics.json. Each sentence appears only if the run did what it says."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from lesion.data.groups import UNGROUPED
from lesion.ensemble.thresholds import CONFIDENCE
from lesion.evaluation.networks import VIEWS, network_in_words, side_inputs_in_words, training_in_words
from lesion.evaluation.references import References, known_backbone
from lesion.evaluation.statistics import DRAWS, Metrics
from lesion.evaluation.strata import RARE
from lesion.evaluation.used_settings import Values
from lesion.evaluation.words import KIND_NAMES, counted, listing, percent
from lesion.imaging.texture import TEXTURE_NAMES
from lesion.vocabulary.full_names import FULL_NAMES
from lesion.vocabulary.patient import STANDARD

Sentences = Iterator[str]


def _were(names: list[str]) -> str:
    return f"{listing(f'“{name}”' for name in names)} {'was' if len(names) == 1 else 'were'}"


class Methods:
    def __init__(self, metrics: Metrics) -> None:
        self.metrics, self.data, self.model = metrics, metrics["data"], metrics["model"]
        self.settings, self.trained = self.model["settings"], "out_of_fold" in metrics
        self.members, self.trunks = self.settings["members"], self.settings.get("trunks", {})
        self.by_kind = [words for kind, words in KIND_NAMES.items() if kind in self.model["calibrated_apart"]]
        self.references, self.weights_named = References(), dict[str, str]()
        parts = {
            "Data": [*self._data(), *self._split()],
            "Features": [*self._preparation(), *self._outline(), *self._features()],
            "Classifiers": [*self._members(), *self._vote()],
            "Calibration and referral" if self.model["malignant"] else "Calibration": [*self._answers()],
            "Statistics": [*self._statistics()],
            "Software": [*self._software()],
        }
        self.paragraphs = {title: " ".join(sentences) for title, sentences in parts.items()}

    def markdown(self) -> str:
        paragraphs = [f"**{title}.** {as_markdown(text)}" for title, text in self.paragraphs.items()]
        references = "\n".join(f"{number}. {paper}" for number, paper in enumerate(self.references.cited, 1))
        return "\n\n".join(["# Methods", *paragraphs, "## References", references]) + "\n"

    def _data(self) -> Sentences:
        data, counts, malignant = self.data, self.data["counts"], self.model["malignant"]
        # Where the tables name no kind, the model's gate judged its own training images.
        kinds = data["kinds"] or self.model["kinds"] * self.trained
        images = counted(data["images"], KIND_NAMES[kinds[0]].removesuffix("s") if len(kinds) == 1 else "image")
        if len(data["kinds"]) > 1 and RARE not in counts["kind"]:
            images += f" ({listing(format(counts['kind'][kind], ',') + ' ' + KIND_NAMES[kind] for kind in kinds)})"
        whose = [counted(data[f"{unit}s"], unit) for unit in ("lesion", "patient") if data[f"{unit}s"]]
        sources = [name + self.references.data_set(name) for name in counts.get("source", ()) if name != RARE]
        sources += ["other small sources"] if sources and RARE in counts["source"] else []
        yield (
            f"We {'used' if self.trained else 'evaluated a previously trained model on'} {images}"
            f"{' of ' + ' in '.join(whose) if whose else ''}{' from ' + listing(sources) if sources else ''}."
        )
        if data["drawn"]:
            yield "The images were drawn by a program, and are not photographs."
        if data["sample"]:
            yield "They were a sample of the data, with the classes as even as their sizes allowed."
        classes = (
            f"{FULL_NAMES[name]} ({name}, n = {count:,})" if name in FULL_NAMES else f"{name} (n = {count:,})"
            for name, count in counts["class"].items()
        )
        yield f"The classes were {listing(classes)}" + (
            f"; {listing(malignant)} counted as malignant." if malignant else "."
        )
        if data["mappings"]:
            mapped = (f"“{one['from']}” (n = {one['images']:,}) to {one['to']}" for one in data["mappings"])
            yield f"Labels in the data were mapped to these classes as follows: {listing(mapped)}."
        if data["left_out"]:
            excluded = (f"{counted(count, 'image')} ({reason})" for reason, count in data["left_out"].items())
            yield f"We excluded {listing(excluded)}."

    def _split(self) -> Sentences:
        data, test = self.data, self.data["split"].get("test")
        by = f"by {data['grouping']}, with any duplicates"
        if data["grouping"] == UNGROUPED:
            yield "Patient and lesion identifiers were missing for some or all of the images."
            by = "with their duplicates, and by such identifiers as there were"
        grouped = f"Images were grouped {by} ({counted(data['groups'], 'group')})"
        if self.metrics["leaky"]:
            yield f"{grouped}. The model's data was split by image, ignoring groups, so its scores are optimistic."
        elif self.trained:
            yield f"{grouped}, and no group was divided between parts of the split."
        else:
            yield f"{grouped}. Groups that held one of the model's training images were not scored."
        if not self.trained:
            return
        folds = f"{len(data['split']) - bool(test)} folds for cross-validation"
        seed = self.settings["split"]["seed"]
        how = "following the split given with the data" if data["given_split"] else f"stratified by class (seed {seed})"
        if test:
            held, rest = counted(test["images"], "image"), data["images"] - test["images"]
            yield f"We held out {held} for testing and divided the other {rest:,} into {folds}, {how}."
        else:
            yield f"The images were divided into {folds}, {how}; there was no separate test set."

    def _backbone(self, part: Values) -> str:
        """With its paper and its weights, the first time."""
        name, paper = known_backbone(part["backbone"])
        weights = (f"weights {part['backbone']}" if paper else "pretrained") if part["pretrained"] else "random weights"
        if self.weights_named.get(name) == weights:
            return name
        self.weights_named[name] = weights
        return f"{name}{self.references.cite(paper)} ({weights})"

    def _preparation(self) -> Sentences:
        image, size = self.settings["image"], self.settings["image"]["size"]
        yield f"Each image was cropped to remove any black border and resized to {size} × {size} pixels."
        if image["hair"] != "keep":
            which, paper = "Thin hairs" if image["hair"] == "thin" else "Hairs", self.references.method("dullrazor")
            yield f"{which} were found by a black-hat filter and inpainted, after DullRazor{paper}."
        if image.get("colour_constancy"):
            yield "Colour was normalised by the shades-of-grey method."

    def _outline(self) -> Sentences:
        segmenter = self.settings["segmenter"]
        if segmenter["kind"] == "classical":
            yield f"The lesion was outlined by Otsu's threshold{self.references.method('otsu')}."
        elif segmenter["kind"] == "borrowed":
            yield "The lesion was outlined by the segmenter of a previously trained model."
        else:
            if "trunk" in segmenter:
                network = f"a small convolutional decoder on frozen {self._backbone(self.trunks[segmenter['trunk']])}"
            elif "backbone" in segmenter:
                network = f"a U-Net{self.references.method('unet')} whose encoder was {self._backbone(segmenter)}"
            else:
                network = f"a network of the kind “{segmenter['kind']}”"
            most = f" (at most about {segmenter['images']:,})" if "images" in segmenter else ""
            yield (
                f"The lesion was outlined by {network}. This was trained {training_in_words(segmenter['training'])}, "
                f"on about {percent(1 - segmenter['holdout'])} of the training images that had a reference mask{most}."
            )
            if share := segmenter.get("altered"):
                yield f"Of those, {percent(share)} were given a simulated change of camera, zoom and vignette."

    def _features(self) -> Sentences:
        members = self.members.values()
        if names := dict.fromkeys(name for member in members for name in member.get("trunks", ())):
            trunks = (
                f"{self._backbone(trunk)} on {VIEWS[trunk['view']]} at {trunk['size']} pixels"
                for trunk in map(self.trunks.__getitem__, names)
            )
            yield f"Frozen features were pooled from {listing(trunks, last=', and from ')}."
        if any(member.get("steadiness") for member in members):
            yield "Directions in which resizing and JPEG compression moved these features were shrunk."
        if any(member.get("colour_steadiness") for member in members):
            yield "For some classifiers, directions in which simulated changes of camera moved them were shrunk."
        if any(member.get("texture") for member in members):
            glcm = sum(name.startswith("glcm") for name in TEXTURE_NAMES)
            yield (
                f"Texture within the outline was described by {glcm} grey-level co-occurrence features"
                f"{self.references.method('glcm')} and a {len(TEXTURE_NAMES) - glcm}-bin histogram of local binary "
                f"patterns{self.references.method('lbp')}."
            )
        if not self.model["patient_values"]:
            yield "No patient values were used."
            return
        values, missing = self.model["patient_values"], "were coded as missing"
        if self.settings["metadata"]["missing"] == "impute":
            missing = "were replaced by the training mean or mode" + ", except for sex" * ("sex" in values)
        yield f"The patient values were {listing(values)}."
        if set(values) - set(STANDARD) and any(one["kind"] == "head" and one.get("metadata") for one in members):
            yield "A logistic regression on them alone was added to the logits of each classifier on frozen features."
        elif regressing := [f"“{name}”" for name, one in self.members.items() if one.get("regression")]:
            yield f"A logistic regression on them alone was added to the logits of {listing(regressing)}."
        if any("metadata_dropout" in member.get("training", ()) for member in members):
            yield (
                "In training, missing values were filled in from other cases (hot-deck imputation) and values were "
                f"then withheld at random, so that absence could not reveal the class; in prediction they {missing}."
            )
        else:
            yield f"Missing values {missing}."

    def _members(self) -> Sentences:
        voters = [name for name, member in self.members.items() if not member.get("baseline")]
        baselines = [name for name in self.members if name not in voters]

        def described(names: list[str]) -> str:
            each = [f"“{name}”, {network_in_words(self.members[name], self.trunks)}" for name in names]
            return listing(each, "; ", "; and ")

        subject = f"ensemble had {len(voters)} members:" if len(voters) > 1 else "classifier was"
        yield f"The {subject} {described(voters)}."
        if baselines:
            yield f"For comparison only, we also trained {described(baselines)}."
        pretrained = (self._backbone(member) for member in self.members.values() if member.get("pretrained"))
        if backbones := dict.fromkeys(pretrained):
            yield f"Training started from {listing(backbones)}."
        if self.model["started_from_model"]:
            yield "Networks that matched those of a previously trained model started from that model's weights."
        traits: dict[str, Callable[[Values], Any]] = {
            "also given {}": side_inputs_in_words,
            "trained {}": lambda member: "training" in member and training_in_words(member["training"]),
            "applied to {} flips of each image": lambda member: (
                member.get("test_views", 1) > 1 and member["test_views"]
            ),
        }
        for form, trait in traits.items():
            sharing: dict[str, list[str]] = {}
            for name, member in self.members.items():
                sharing.setdefault(trait(member), []).append(name)
            for words, names in sharing.items():
                subject = _were(names) if len(sharing) > 1 else "Each was" if len(names) > 1 else "It was"
                yield from [f"{subject} {form.format(words)}."] if words else []
        yield "Each network was trained once for each fold, without that fold; the final model averaged these copies."

    def _vote(self) -> Sentences:
        vote, weights = self.settings["vote"], self.model["weights"]
        if "stacker" in vote:
            yield (
                "A small convolutional network combined the image with the members' out-of-fold outputs (stacking), "
                f"and was trained {training_in_words(vote['stacker']['training'])}."
            )
        elif len(weights) > 1 and vote["method"] == "weighted":
            shares = listing(f"{weight:.2f} for “{name}”" for name, weight in weights.items())
            best = f"the mean of the best {percent(vote['average_best'])}" if "average_best" in vote else "the best"
            yield (
                f"The members' probabilities were averaged with weights of {shares}: {best} of a grid of weights, "
                "ranked by out-of-fold balanced accuracy."
            )
        elif len(weights) > 1:
            yield "The members' probabilities were averaged with equal weights."

    def _answers(self) -> Sentences:
        model, targets = self.model, self.model["targets"]
        fitted_on = "the out-of-fold predictions" if self.trained else "images that the networks had not trained on"
        yield (
            f"Probabilities were calibrated on {fitted_on} with one temperature and a bias for each class"
            + (", separately with and without the patient values." if model["patient_values"] else ".")
        )
        if self.by_kind:
            yield f"Calibration and thresholds were fitted separately for {listing(self.by_kind)}."
        yield "The predicted class was the most probable one before calibration, which assumes equal class priors" + (
            ", except that a benign class was never predicted when the most probable class after calibration was "
            "malignant."
            if model["malignant"]
            else "."
        )
        if (threshold := model["refer_threshold"]["with_metadata"]) == 0:
            yield "There were too few malignant lesions to set a threshold, so every image was referred."
        elif threshold:
            yield from self._referral(threshold)
        yield (
            "Each image also received a set of plausible diagnoses, with a threshold for each class that was set to "
            f"include the true class for at least {percent(targets['coverage'])} of its images."
        )

    def _referral(self, threshold: float) -> Sentences:
        model, rate = self.model, percent(self.model["targets"]["sensitivity"])
        level = "the threshold for its kind" if self.by_kind else f"a threshold of {threshold:#.3g}"
        reasons = ["its predicted class was malignant", f"its probability of malignancy reached {level}"]
        if model["patient_values"]:
            alone = "" if self.by_kind else f" (threshold {model['refer_threshold']['without_metadata']:#.3g})"
            reasons.append(f"either of these held without the patient values{alone}")
        reasons.append(
            "it was unlike the training images or unfit for diagnosis"
            if model["refers_unfamiliar"]
            else "it was unfit for diagnosis"
        )
        yield f"An image was referred if {listing(reasons, ', if ', ', or if ')}."
        if model["unpromised"] is None:
            yield f"The threshold was set to refer {rate} of all malignant images."
            return
        sure = percent(CONFIDENCE)
        yield f"Thresholds were set to refer at least {rate} of each malignant class, with {sure} confidence."
        if model["unpromised"]:
            yield f"There were too few cases of {listing(model['unpromised'])} for that guarantee."

    def _statistics(self) -> Sentences:
        metrics, main = self.metrics, self.metrics[self.metrics["scored_on"]]
        if self.trained:
            yield (
                "For out-of-fold scores, each image was scored by networks, a vote, a calibration and thresholds "
                "that were fitted on the other folds."
            )
        if study := metrics.get("unseen_clinics"):
            yield (
                f"To estimate performance at a new clinic, we held out {listing(study['clinics'])} in turn. The "
                "classifiers, the vote, the calibration, the thresholds and the test for unfamiliar images were fitted "
                "again on the other clinics' training images, less any that shared a group with the held-out clinic's. "
                "The outlines were not refitted."
            )
        if "test" in metrics:
            yield "Test scores came from the final model, and nothing was fitted on the test images."
        yield "The unit of analysis was the image" + (", except where stated." if main["by_lesion"] else ".")
        if "both" in main["by_lesion"]:
            weight = self.model["clinical_weight"]
            yield (
                "For scores by lesion, probabilities were averaged within each kind of photograph, and the two kinds "
                f"were combined by a geometric mean with weights of {1 - weight:g} for dermoscopy and {weight:g} for "
                "clinical photographs."
            )
        elif main["by_lesion"]:
            yield "For scores by lesion, the probabilities of a lesion's photographs were averaged."
        yield "Balanced accuracy was the mean of the classes' recalls, and macro F1 the mean of their F1 scores."
        if main["masks"]:
            yield "Outlines were scored by their intersection over union (IoU) with reference masks unseen in training."
        yield (
            f"The 95% intervals came from {DRAWS:,} draws of a Bayesian bootstrap{self.references.method('bootstrap')} "
            "over groups, widened to span the draws under a Jeffreys-type prior so that they hold when errors are few. "
            "They do not include the variation from training again."
        )

    def _software(self) -> Sentences:
        model, versions = self.model, self.model["versions"]
        tools = [f"Python {versions['python']}"]
        if self.trained:
            tools += [f"PyTorch {versions['torch']}", f"timm {versions['timm']}{self.references.method('timm')}"]
            tools += [f"Ray {versions['ray']}{self.references.method('ray')}"]
        tools += [f"OpenVINO {versions['openvino']}", f"scikit-learn {versions['scikit-learn']}"]
        identifier = f"identifier {model['id']}, " if model["id"] else ""
        recipe = f"{identifier}recipe “{self.settings['name']}”, seed {self.settings['seed']}"
        scored = "and scored" if self.trained else f"with lesion {model['trained_with']}, and scored"
        yield (
            f"The model ({recipe}) was trained {scored} on {self.metrics['date']} with lesion {versions['lesion']}, "
            f"using {listing(tools)}."
        )


def as_markdown(text: str) -> str:
    """Users' names stay text. An underscore inside a word is already safe."""
    return re.sub(r"[\\`*<&~$]|(?<=\])[(\[]|(?<![^\W_])_", r"\\\g<0>", " ".join(text.split()))
