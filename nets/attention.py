"""Hybrid window-based attention fusion (HWAF)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from opkit.nets.config import HAFNetConfig
from opkit.nets.unet import Pair
from opkit.nets.windows import Kind, Windows


class PositionBias(nn.Module):
    """(head, query, key), from a small MLP of the offset and of the two tokens' contrasts."""

    offsets: Tensor
    index: Tensor

    def __init__(self, dim: int, heads: int, side: int, contrasts: int) -> None:
        super().__init__()
        tokens = torch.cartesian_prod(*map(torch.arange, (contrasts, side, side)))
        query, key = torch.broadcast_tensors(tokens[:, None], tokens[None])
        pairs = torch.cat([query[..., 1:] - key[..., 1:], query[..., :1], key[..., :1]], dim=-1)
        # Many pairs share an offset, so the MLP runs on each distinct one only.
        digits = (pairs + side) @ (2 * side + 1) ** torch.arange(4)
        distinct, index = digits.unique(return_inverse=True)
        offsets = torch.zeros(len(distinct), 4).index_put_((index,), pairs.float())
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("index", index, persistent=False)
        width = max(dim // 16, 8)
        self.mlp = nn.Sequential(
            nn.Linear(4, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, heads),
        )

    def forward(self) -> Tensor:
        table: Tensor = self.mlp(self.offsets)
        return table.T.index_select(1, self.index.flatten()).view(-1, *self.index.shape)


class Block(nn.Module):
    """A pre-norm transformer block within windows, on (batch, contrast, h, w, dim)."""

    def __init__(
        self, kind: Kind, dim: int, heads: int, contrasts: int, config: HAFNetConfig
    ) -> None:
        super().__init__()
        self.kind, self.heads, self.side = kind, heads, config.window
        self.norm = nn.LayerNorm(dim)
        self.qkv, self.project = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.bias = PositionBias(dim, heads, config.window, contrasts)
        hidden = config.mlp_ratio * dim
        self.mlp = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, dim)
        )

    def forward(self, x: Tensor) -> Tensor:
        windows, (query, key, value), bias = self._prepare(x)
        attended = F.scaled_dot_product_attention(query, key, value, bias)
        x = x + windows.merge(self.project(attended.transpose(1, 2).flatten(2)))
        mixed: Tensor = self.mlp(x)
        return x + mixed

    def attention_of(self, x: Tensor, row: int, column: int) -> Tensor:
        """(contrast, h, w): where the last contrast's pixel looks, in the first slice of `x`."""
        windows, (query, key, _), bias = self._prepare(x[:1])
        weights = (query @ key.mT / query.shape[-1] ** 0.5 + bias).softmax(-1).mean(dim=1)
        chosen = torch.zeros_like(x[:1, ..., :1])
        chosen[0, -1, row, column] = 1
        return windows.merge(weights.mT @ windows.split(chosen))[0, ..., 0]

    def _prepare(self, x: Tensor) -> tuple[Windows, Tensor, Tensor]:
        batch, contrasts, h, w, _ = x.shape
        windows = Windows(self.kind, self.side, h, w)
        qkv = self.qkv(windows.split(self.norm(x))).unflatten(-1, (3, self.heads, -1))
        bias = self.bias().to(qkv.dtype)[None]
        allowed = windows.allowed(contrasts, x.device)
        if allowed is not None:
            bias = bias.where(allowed[:, None], -torch.inf).repeat(batch, 1, 1, 1)
        return windows, qkv.permute(2, 0, 3, 1, 4), bias


class HWAF(nn.Module):
    """One level's fusion. Shallow levels join the contrasts' channels (Eq. 8), and deep levels
    their tokens (Eq. 9)."""

    def __init__(self, level: int, config: HAFNetConfig) -> None:
        super().__init__()
        self.level, self.deep = level, level >= config.shallow_levels
        contrasts = 2 if self.deep else 1
        dim = 2 * config.widths[level] // contrasts
        kinds: list[Kind] = ["dense", "dilated", "shifted", "dilated"]
        if not config.dilated:
            kinds = ["dense", "shifted"]
        self.blocks = nn.Sequential(
            *(
                Block(kinds[i % len(kinds)], dim, config.heads[level], contrasts, config)
                for i in range(config.depths[level])
            )
        )

    def forward(self, pair: Pair) -> Pair:
        axis = 1 if self.deep else -1
        x = torch.cat([features.permute(0, 2, 3, 1)[:, None] for features in pair], dim=axis)
        halves = self.blocks(x).chunk(2, dim=axis)
        return [half[:, 0].contiguous().permute(0, 3, 1, 2) for half in halves]
