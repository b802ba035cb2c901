from dataclasses import dataclass
from partialpool.data.source import source_of
from partialpool.design.observations import observe
@dataclass
class Gathered:
    observations: object
    library: str
    source: object
def gather(spec, data):
    source = source_of(data)
    return Gathered(observe(spec, source.load(spec.requests())), source.library, None)
