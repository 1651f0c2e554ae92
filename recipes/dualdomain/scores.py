"""PSNR and SSIM for each slice, and their summary."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats
from skimage.metrics import structural_similarity

from opkit.arrays import Array
from opkit.metrics import psnr

FULL_METHOD = "Dual domain"
COLUMNS = ("T1 PSNR", "T1 SSIM", "T2 PSNR", "T2 SSIM")


def score(images: Array, references: Array) -> list[float]:
    """`COLUMNS` for one slice, (contrast, h, w). The peak is the reference's own maximum."""
    scores = []
    for image, reference in zip(images.astype(float), references.astype(float), strict=True):
        ssim = structural_similarity(image, reference, data_range=reference.max())
        scores += [psnr(image, reference), float(ssim)]
    return scores


@dataclass(frozen=True)
class Scores:
    by_method: dict[str, Array]  # (slice, column)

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
                for column, values, ours in zip(COLUMNS, scores.T, full.T, strict=True)
            }
            for method, scores in self.by_method.items()
        }

    def table(self) -> str:
        """In Markdown. `p` is the largest of the row's four."""
        rows = [["Method", *COLUMNS, "p"], ["---", *["--:"] * (len(COLUMNS) + 1)]]
        for method, columns in self.summary().items():
            cells = [
                "{mean:.{0}f} +/- {deviation:.{0}f}".format(2 if "PSNR" in column else 3, **cell)
                for column, cell in columns.items()
            ]
            tested = [cell["p"] for cell in columns.values() if cell["p"] is not None]
            name = re.sub(r"([\\|<>*_`\[\]&])", r"\\\1", " ".join(method.split()))
            rows.append([name, *cells, f"{max(tested):.0e}" if tested else ""])
        return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _paired_p(values: Array, others: Array) -> float | None:
    if not np.ptp(values - others):
        return None
    p = float(scipy.stats.ttest_rel(values, others).pvalue)
    return p if math.isfinite(p) else None
