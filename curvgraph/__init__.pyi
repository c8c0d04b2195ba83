from . import probes as probes
from .comparisons import compare as compare
from .errors import CurvgraphError as CurvgraphError
from .geometry.curvature import ollivier_ricci as ollivier_ricci
from .geometry.nx_graphs import attention_graph as attention_graph
from .geometry.nx_graphs import graph_curvature as graph_curvature
from .geometry.spec import GraphSpec as GraphSpec
from .measures import register_measure as register_measure
from .measures import unregister_measure as unregister_measure
from .models.capture import AttentionMap as AttentionMap
from .models.capture import capture as capture
from .models.variants.base import AttentionCall as AttentionCall
from .models.variants.base import Variant as Variant
from .models.variants.context import vary_attention as vary_attention
from .probes.api import probe as probe
from .profiling.api import profile as profile
from .profiling.history import profile_checkpoints as profile_checkpoints
from .results.comparison import Comparison as Comparison
from .results.finetuning import FineTuning as FineTuning
from .results.history import History as History
from .results.probe_report import ProbeComparison as ProbeComparison
from .results.probe_report import ProbeReport as ProbeReport
from .results.report import Report as Report
from .training.api import finetune as finetune
from .training.regularizer import Regularizer as Regularizer
from .training.trainer import CurvatureTrainer as CurvatureTrainer

__version__: str
