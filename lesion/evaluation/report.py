"""All the files of a report. docs/report.md explains them."""

import hashlib
import json
from collections import Counter
from datetime import date
from functools import cache

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from lesion.data.writing import csv_bytes
from lesion.ensemble.shift import shift_warning
from lesion.evaluation import words
from lesion.evaluation.case_tables import case_tables, clinic_table
from lesion.evaluation.clinics import clinic_scores
from lesion.evaluation.drawing import Drawing
from lesion.evaluation.figures import all_figures
from lesion.evaluation.gallery import gallery
from lesion.evaluation.methods import Methods, as_markdown
from lesion.evaluation.sections import Section
from lesion.evaluation.statistics import Metrics
from lesion.evaluation.study import Study, describe_data, describe_model
from lesion.evaluation.summary import LEAKY, cautions, headline, lesion_lines, promise_lines
from lesion.evaluation.table import Table
from lesion.evaluation.tables import all_tables
from lesion.inference.manifest import MANIFEST, Manifest, read_manifest
from lesion.system import storage
from lesion.vocabulary.full_names import FULL_NAMES

__all__ = ["Study", "headline", "measure", "render_report", "write_report"]

FORMAT_VERSION = 1


@cache
def templates() -> Environment:
    loader = PackageLoader("lesion.evaluation")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, lstrip_blocks=True)
    pages.globals |= {"LEAKY": LEAKY, "SECTION_NAMES": words.SECTION_NAMES, "FULL_NAMES": FULL_NAMES, "words": words}
    pages.globals |= {"promise_lines": promise_lines, "lesion_lines": lesion_lines}
    pages.filters |= {
        "thousands": "{:,}".format,
        "yaml": lambda value: yaml.safe_dump(value, sort_keys=False, allow_unicode=True, default_flow_style=None),
    }
    return pages


def measure(study: Study, manifest: Manifest, identifier: str | None = None) -> Metrics:
    sections = {name: Section(scored, manifest, study.strata).metrics() for name, scored in study.sections.items()}
    clinics = study.clinics and clinic_scores(study.clinics, manifest.classes, manifest.malignant)
    shift = study.test and shift_warning(Counter(study.test.verdicts.tolist()), study.test.cases["group"])
    scored_on, main = next(iter(sections.items()))
    refer = main["with_metadata"]["refer"]
    metrics = {
        "format_version": FORMAT_VERSION,
        "balanced_accuracy": main["balanced_accuracy"],
        "balanced_accuracy_interval": main["balanced_accuracy_interval"],
        "scored_on": scored_on,
        "leaky": manifest.leaky,
        "thresholds_verified": scored_on == "test" and (not refer or refer["malignant"] > 0),
        "shift_warning": shift,
        "cautions": [],
        "date": date.today().isoformat(),
        "seconds": study.seconds,
        "data": describe_data(study, manifest),
        **sections,
        **({"unseen_clinics": clinics} if clinics else {}),
        "model": describe_model(study, manifest, identifier),
    }
    return metrics | {"cautions": cautions(metrics)}


def render_report(metrics: Metrics, figures: dict[str, Drawing] | None = None) -> str:
    """The page sees only the metrics, so it can show no number that they lack, and nothing of any one case."""
    parts = {"tables": all_tables(metrics), "figures": figures or all_figures(metrics), "methods": Methods(metrics)}
    return templates().get_template("report.html").render(metrics=metrics, **parts)


def _captions(parts: dict[str, Drawing | Table]) -> str:
    lines = (
        f"`{file}`: **{as_markdown(part.title)}.** {as_markdown(part.note)}".strip() for file, part in parts.items()
    )
    return "\n\n".join(["# Captions", *lines]) + "\n"


def shared_files(metrics: Metrics) -> dict[str, bytes]:
    """Those that name no case, by their places in the report's folder."""
    figures, tables = all_figures(metrics, ("svg", "pdf")), all_tables(metrics)
    captioned = {f"figures/{name}": one for name, one in figures.items()} | {
        f"tables/{n}": t for n, t in tables.items()
    }
    return {
        "metrics.json": json.dumps(metrics, indent=1, allow_nan=False).encode(),
        "report.html": render_report(metrics, figures).encode(),
        "methods.md": Methods(metrics).markdown().encode(),
        "captions.md": _captions(captioned).encode(),
        **{f"figures/{name}.{kind}": content for name, one in figures.items() for kind, content in one.files.items()},
        **{f"tables/{name}.csv": table.csv(metrics["leaky"]) for name, table in tables.items()},
    }


def write_report(folder: str, study: Study) -> Metrics:
    model, manifest = read_manifest(study.model)
    # The manifest holds the digest of each of the model's other files.
    identifier = hashlib.sha256(storage.read_bytes(storage.join(model, MANIFEST))).hexdigest()[:12]
    metrics = measure(study, manifest, identifier)
    tables = case_tables(study.sections, manifest)
    if study.clinics:
        tables["unseen_clinics.csv"] = clinic_table(study.clinics.unseen, manifest)
    files = shared_files(metrics) | {name: csv_bytes(own) for name, own in tables.items()}
    page = templates().get_template("cases.html").render(metrics=metrics, **gallery(model, manifest, study.sections))
    for name, content in (files | {"cases.html": page.encode(errors="backslashreplace")}).items():
        storage.write_bytes(storage.join(folder, name), content)
    return metrics
