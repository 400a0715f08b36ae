from ._custom import (
    GaussianNoise as GaussianNoise,
    LaplaceNoise as LaplaceNoise,
    Sensitivity as Sensitivity,
    clip_norm as clip_norm,
    local_sensitivity as local_sensitivity,
    matrix_sensitivity as matrix_sensitivity,
    smooth_sensitivity as smooth_sensitivity,
)
from ._database import Database as Database
from ._local.means import LocalMean as LocalMean, LocalVectorMean as LocalVectorMean
from ._local.randomizers import LocalResponse as LocalResponse, LocalUnary as LocalUnary
from ._queries.base import Query as Query
from ._queries.counts import (
    Count as Count,
    Distinct as Distinct,
    DistinctValues as DistinctValues,
    Histogram as Histogram,
)
from ._queries.linear import Linear as Linear
from ._queries.moments import Mean as Mean, Sum as Sum, Variance as Variance
from ._queries.posterior import Posterior as Posterior
from ._queries.quantiles import Quantiles as Quantiles
from ._queries.smooth import (
    SmoothMedian as SmoothMedian,
    SmoothQuantiles as SmoothQuantiles,
    TrimmedMean as TrimmedMean,
)
from ._queries.synthetic import Synthetic as Synthetic
from ._queries.top_k import TopK as TopK
from ._regression.query import Regression as Regression
from ._results.answer import Answer as Answer, Noise as Noise, Row as Row
from ._results.result import Result as Result
from ._results.synthetic_rows import SyntheticRows as SyntheticRows
from ._statistics.chosen import ChosenBound as ChosenBound
from ._table import Table as Table
from ._training.aggregator import Aggregator as Aggregator
from ._training.client_noise import ClientNoise as ClientNoise
from ._training.step import Step as Step
