from .evaluation import evaluate as evaluate
from .reconstruction import reconstruct as reconstruct
from .training import train as train
