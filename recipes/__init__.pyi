from . import dualdomain as dualdomain
from .demonstration import demo as demo
from .reconstruction import lowrank as lowrank
from .reconstruction import sense as sense
from .settings import Protocol as Protocol
from .settings import Settings as Settings
from .simulation import simulate as simulate
from .summary import info as info
