"""Dense, shifted and dilated windows over a feature map of any size."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Kind = Literal["dense", "shifted", "dilated"]


@dataclass(frozen=True)
class Windows:
    """Windows of `side` x `side` pixels. The dilated interval is ceil(size / side) on each axis.

    A map is (batch, contrast, h, w, channel). A window holds the tokens of each contrast in turn.
    """

    kind: Kind
    side: int
    h: int
    w: int

    @property
    def counts(self) -> tuple[int, int]:
        return -(-self.h // self.side), -(-self.w // self.side)

    @property
    def shift(self) -> int:
        return self.side // 2 if self.kind == "shifted" else 0

    def split(self, x: Tensor) -> Tensor:
        """-> (batch * window, token, channel)"""
        (rows, columns), side = self.counts, self.side
        if self.h % side or self.w % side:
            x = F.pad(x, (0, 0, 0, -self.w % side, 0, -self.h % side))
        if self.shift:
            x = x.roll((-self.shift, -self.shift), (2, 3))
        if self.kind == "dilated":
            x = x.unflatten(3, (side, columns)).unflatten(2, (side, rows))
        else:
            x = x.unflatten(3, (columns, side)).unflatten(2, (rows, side))
        return x.permute(self._order).flatten(3, 5).flatten(0, 2)

    def merge(self, tokens: Tensor) -> Tensor:
        """The inverse of `split`."""
        x: Tensor = tokens.unflatten(1, (-1, self.side, self.side)).unflatten(0, (-1, *self.counts))
        x = x.permute([self._order.index(axis) for axis in range(7)]).flatten(4, 5).flatten(2, 3)
        if self.shift:
            x = x.roll((self.shift, self.shift), (2, 3))
        return x[:, :, : self.h, : self.w]

    def allowed(self, contrasts: int, device: torch.device) -> Tensor | None:
        """(window, query, key): False across padding or a shift's wrap. None if all are True.

        Padding attends to itself, so no row is ever empty.
        """
        if not (self.shift or self.h % self.side or self.w % self.side):
            return None
        labels = self.labels(contrasts, device)
        return labels[:, :, None] == labels[:, None]

    def labels(self, contrasts: int, device: torch.device) -> Tensor:
        """(window, token): 0 for padding, and a number for each side of a shift's wrap."""
        rows, columns = (torch.arange(n, device=device) < self.shift for n in (self.h, self.w))
        regions = 1 + 2 * rows[:, None] + columns
        return self.split(regions.expand(1, contrasts, -1, -1)[..., None])[..., 0]

    @property
    def _order(self) -> list[int]:
        """To (batch, window row, window column, contrast, token row, token column, channel)."""
        return [0, 3, 5, 1, 2, 4, 6] if self.kind == "dilated" else [0, 2, 4, 1, 3, 5, 6]
