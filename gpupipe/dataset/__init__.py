"""The fluent API. Each method checks its arguments and builds a node; the files group them by topic."""

from gpupipe.core.values import NestedDataset
from gpupipe.dataset.accumulating import Accumulating
from gpupipe.dataset.batching import Batching
from gpupipe.dataset.combining import Combining
from gpupipe.dataset.external import External
from gpupipe.dataset.files import Files
from gpupipe.dataset.images import Images
from gpupipe.dataset.inspection import Inspection
from gpupipe.dataset.mapping import Mapping
from gpupipe.dataset.nesting import Nesting
from gpupipe.dataset.ordering import Ordering
from gpupipe.dataset.persistence import Persistence
from gpupipe.dataset.placement import Placement
from gpupipe.dataset.sources import Sources
from gpupipe.dataset.training import Training


class Dataset(
    Sources,
    External,
    Files,
    Images,
    Persistence,
    Mapping,
    Batching,
    Ordering,
    Combining,
    Nesting,
    Accumulating,
    Placement,
    Training,
    Inspection,
):
    """An immutable description of a sequence of elements. Each `iter` starts a new pass over it."""


NestedDataset.of = Dataset
