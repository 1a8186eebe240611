"""What is known of a patient, in standard terms. Prediction imports this, so it stays free of pandas."""

from collections.abc import Collection
from typing import NamedTuple

from lesion.errors import LesionError


class Patient(NamedTuple):
    age: float | None = None
    sex: str | None = None  # "female" or "male"
    site: str | None = None  # in lower case

    def completed_by(self, other: "Patient") -> "Patient":
        return Patient(other.age if self.age is None else self.age, self.sex or other.sex, self.site or other.site)


def parse_patient(age: object = None, sex: object = None, site: object = None) -> Patient:
    """Values as a user typed them. Empty and `unknown` are missing."""
    age, sex, site = (
        None if str(value).strip().lower() in {"none", "", "unknown", "nan"} else value for value in (age, sex, site)
    )
    try:
        years = None if age is None else float(str(age))
    except ValueError:
        raise LesionError(f'age "{age}" is not a number. Write it in years, or leave it empty.') from None
    return Patient(years, None if sex is None else str(sex).lower(), None if site is None else str(site).lower())


def nearest_site(site: str, known: Collection[str]) -> str | None:
    """The site among `known` that `site` is, or lies within."""
    return site if site in known else None
