"""The public data sets that `lesion download` fetches. `lesion --help` imports this."""

from typing import NamedTuple

_DATAVERSE = "https://dataverse.harvard.edu/api/access/datafile"
_ISIC = "https://isic-archive.s3.amazonaws.com/challenges"
_NON_COMMERCIAL = (
    "CC BY-NC 4.0: credit the source, and no commercial use. https://creativecommons.org/licenses/by-nc/4.0/"
)
_VIDIR = "ViDIR Group, Department of Dermatology, Medical University of Vienna (doi:10.1038/sdata.2018.161)"


class File(NamedTuple):
    name: str
    url: str
    md5: str | None = None


class DataSet(NamedTuple):
    licence: str
    credit: str
    files: tuple[File, ...]


def _isic(year: int, *names: str) -> tuple[File, ...]:
    return tuple(File(name, f"{_ISIC}/{year}/{name}") for name in names)


DATA_SETS = {
    "ham10000": DataSet(
        _NON_COMMERCIAL,
        f"{_VIDIR}; masks by Tschandl et al. (doi:10.1038/s41591-020-0942-0)",
        (
            File("HAM10000_metadata.csv", f"{_DATAVERSE}/4338392?format=original"),
            File(
                "HAM10000_segmentations_lesion_tschandl.zip",
                f"{_DATAVERSE}/3838943",
                "6e8d252e09cfdb0189199f15985a5b84",
            ),
            File("HAM10000_images_part_1.zip", f"{_DATAVERSE}/3172585"),
            File("HAM10000_images_part_2.zip", f"{_DATAVERSE}/3172584"),
        ),
    ),
    "isic2016": DataSet(
        "CC0: no restrictions. https://creativecommons.org/publicdomain/zero/1.0/",
        "Gutman et al. (arXiv:1605.01397)",
        _isic(
            2016,
            "ISBI2016_ISIC_Part3_Training_GroundTruth.csv",
            "ISBI2016_ISIC_Part1_Training_GroundTruth.zip",
            "ISBI2016_ISIC_Part3_Training_Data.zip",
        ),
    ),
    "isic2018-test": DataSet(
        _NON_COMMERCIAL,
        f"{_VIDIR}; Codella et al. (arXiv:1902.03368)",
        _isic(2018, "ISIC2018_Task3_Test_GroundTruth.zip", "ISIC2018_Task3_Test_Input.zip"),
    ),
    "isic2019": DataSet(
        _NON_COMMERCIAL,
        f"BCN20000, Hospital Clínic de Barcelona (arXiv:1908.02288); HAM10000, {_VIDIR}; MSK (arXiv:1710.05006)",
        _isic(
            2019,
            "ISIC_2019_Training_GroundTruth.csv",
            "ISIC_2019_Training_Metadata.csv",
            "ISIC_2019_Training_Input.zip",
        ),
    ),
    "isic2020": DataSet(
        _NON_COMMERCIAL,
        "International Skin Imaging Collaboration (doi:10.34970/2020-ds01)",
        _isic(
            2020,
            "ISIC_2020_Training_GroundTruth_v2.csv",
            "ISIC_2020_Training_Duplicates.csv",
            "ISIC_2020_Training_JPEG.zip",
        ),
    ),
}
