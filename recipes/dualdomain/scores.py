"""PSNR, SSIM and the data residual for each slice, and their summary."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.stats
import torch
from skimage.metrics import structural_similarity

from opkit.arrays import Array
from opkit.metrics import psnr, relative_error
from opkit.nets.kspace import input_scale, nonzero, with_magnitude
from opkit.recipes.dualdomain.samples import Sample

FULL_METHOD = "Dual domain"
COLUMNS = ("T1 PSNR", "T1 SSIM", "T2 PSNR", "T2 SSIM")
RESIDUAL_COLUMNS = ("T1 residual", "T2 residual")


def score(images: Array, references: Array, region: Array = None) -> list[float]:
    """`COLUMNS` for one slice, (contrast, h, w), or for the pixels of the mask `region`.

    The peak is the maximum of the whole reference.
    """
    scores = []
    for image, reference in zip(images.astype(float), references.astype(float), strict=True):
        peak = reference.max()
        ssim, similarity = structural_similarity(image, reference, data_range=peak, full=True)
        if region is not None:
            ssim = similarity[region].mean()
            # The error is averaged over the region, and `psnr` averages over all pixels.
            image = reference + (image - reference) * region / math.sqrt(region.mean())
        scores += [psnr(image, reference), float(ssim)]
    return scores


def residuals(images: Array, sample: Sample) -> list[float]:
    """|A x - y| / |y| for each contrast, where x is `images` with the reference's coil phases."""
    kspace = torch.tensor(sample.kspace)
    scale = nonzero(input_scale(kspace))
    predicted = (with_magnitude(kspace / scale, torch.tensor(images) / scale[:, 0]) * scale).numpy()
    return [
        relative_error(k * (y != 0), y) for k, y in zip(predicted, sample.measured, strict=True)
    ]


@dataclass(frozen=True)
class Scores:
    by_method: dict[str, Array]  # (slice, column)
    columns: tuple[str, ...] = COLUMNS
    more: dict[str, "Scores"] = field(default_factory=dict)  # `residual`, `region` and `lesion`

    def summary(self) -> dict[str, dict[str, dict[str, Any]]]:
        """By method and column: `mean`, `deviation`, each slice's `values`, and the `p` of a
        paired t-test against the full method."""
        full = self.by_method[FULL_METHOD]
        return {
            method: {
                column: {
                    "mean": float(values.mean()),
                    "deviation": float(values.std(ddof=len(values) > 1)),
                    "p": _paired_p(values, ours),
                    "values": values.tolist(),
                }
                for column, values, ours in zip(self.columns, scores.T, full.T, strict=True)
            }
            for method, scores in self.by_method.items()
        }

    def table(self) -> str:
        """In Markdown. `p` is the largest of the row's."""
        rows = [["Method", *self.columns, "p"], ["---", *["--:"] * (len(self.columns) + 1)]]
        for method, columns in self.summary().items():
            cells = [
                "{mean:.{0}f} +/- {deviation:.{0}f}".format(2 if "PSNR" in column else 3, **cell)
                for column, cell in columns.items()
            ]
            tested = [cell["p"] for cell in columns.values() if cell["p"] is not None]
            name = re.sub(r"([\\|<>*_`\[\]&])", r"\\\1", " ".join(method.split()))
            rows.append([name, *cells, f"{max(tested):.0e}" if tested else ""])
        more = (f"\n## {name.title()}\n\n{scores.table()}" for name, scores in self.more.items())
        return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "".join(more)


def _paired_p(values: Array, others: Array) -> float | None:
    if not np.ptp(values - others):
        return None
    p = float(scipy.stats.ttest_rel(values, others).pvalue)
    return p if math.isfinite(p) else None
