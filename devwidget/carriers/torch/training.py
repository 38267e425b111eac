"""Which models of a notebook are trained, and which only serve its data loading."""

from collections.abc import Hashable

from ...carry.api import Cause, Packing, Reason

DATASET_CONTENTS = Reason("Dataset contents stay on the host")
_LOADERS_MODEL = Reason("a data loader runs this model, on the host", Cause.LOADERS_MODEL)


class Training:
    """What torch's reducers learn about training while one snapshot is pickled. All keys are storages'."""

    def __init__(self, packing: Packing) -> None:
        self.trained: set[Hashable] = set()
        """The parameters that an optimizer or a trainer updates."""
        self.loaders_models: list[tuple[set[Hashable], set[Hashable]]] = []
        """The parameters and all tensors of each model that data loading can reach."""
        self.searched: set[int] = set()
        """The ids of the objects that have been searched for datasets' tensors."""
        packing.after_pickling.append(self._keep_loaders_models_on_host)

    @classmethod
    def of(cls, packing: Packing) -> "Training":
        return packing.once("torch training", lambda: cls(packing))

    def _keep_loaders_models_on_host(self, packing: Packing) -> None:
        for parameters, tensors in self.loaders_models:
            # A collator may hold the very model that the notebook trains.
            if not parameters & self.trained:
                packing.host_data.update(dict.fromkeys(tensors, _LOADERS_MODEL))
