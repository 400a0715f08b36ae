from ._axioms import Counterexample as Counterexample, check_axioms as check_axioms
from ._channels.channel import Channel as Channel, Hyper as Hyper
from ._channels.families import geometric as geometric, randomized_response as randomized_response
from ._design import Design as Design, design as design
from ._measures.any_gain.measure import AnyGain as AnyGain
from ._measures.base import Capacity as Capacity, Measure as Measure
from ._measures.custom import Custom as Custom
from ._measures.gains import Gain as Gain, Loss as Loss
from ._measures.guessing import Bayes as Bayes, Guessing as Guessing
from ._measures.means import (
    ExponentialMean as ExponentialMean,
    Mean as Mean,
    PowerMean as PowerMean,
)
from ._measures.orders import (
    AlphaBeta as AlphaBeta,
    Arimoto as Arimoto,
    Shannon as Shannon,
    Sibson as Sibson,
)
from ._measures.soft.information_gain import InformationGain as InformationGain
from ._measures.soft.soft_guess import SoftGuess as SoftGuess
from ._measures.worst_cases import Lift as Lift, LocalDP as LocalDP
from ._questions import (
    Vulnerability as Vulnerability,
    capacity as capacity,
    leakage as leakage,
    maximal_leakage as maximal_leakage,
    pointwise_leakage as pointwise_leakage,
    vulnerability as vulnerability,
)
from ._refinement import Refinement as Refinement, refines as refines
from ._risk.reidentification import TableRisk as TableRisk, table_risk as table_risk
from ._risk.samples import ChannelEstimate as ChannelEstimate, estimate_channel as estimate_channel
