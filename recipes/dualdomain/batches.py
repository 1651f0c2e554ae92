"""An epoch's batches, each dealt out among the processes that train together."""

from collections.abc import Iterator
from typing import Any

from accelerate.utils import send_to_device
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from opkit.recipes.dualdomain.samples import Sample, Slices


class Batches:
    """Those of one epoch, as one of the processes sees them.

    Every process draws the same order from torch's generator, so the batches are those of a
    single process. One that is dealt nothing repeats a slice, to keep in step, and counts none.
    """

    def __init__(
        self, slices: Slices, size: int, shuffle: bool, workers: int, accelerator: Any
    ) -> None:
        self.slices, self.size, self.workers, self.accelerator = slices, size, workers, accelerator
        self.own = slice(accelerator.process_index, None, accelerator.num_processes)
        order = RandomSampler(slices) if shuffle else range(len(slices))
        self.whole = BatchSampler(order, size, drop_last=False)

    def __len__(self) -> int:
        return len(self.whole)

    def __iter__(self) -> Iterator[tuple[Sample, int, int]]:
        """The part, the slices in it that count, and the slices in the whole batch."""
        parts = (batch[self.own] or batch[:1] for batch in self.whole)
        loader = DataLoader(self.slices, batch_sampler=parts, num_workers=self.workers)
        for step, part in enumerate(loader):
            whole = range(len(self.slices))[step * self.size :][: self.size]
            yield send_to_device(part, self.accelerator.device), len(whole[self.own]), len(whole)
