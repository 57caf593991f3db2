from .coefficients import intervals as intervals
from .fields import heatmap as heatmap
from .fields import sensitivity as sensitivity
from .policies import curves as curves
from .policies import ranking as ranking
from .tex import TeX as TeX
