"""What the other packages may ask of a model, so that a table can calibrate and draw from it.

A model states these through underscored methods, which keeps them out of the users' API.
"""

from collections.abc import Iterator

from leakbound._core.levels import Level
from leakbound._data.records import Field, SufficientStatistics, Sums
from leakbound._numerics.rounding import Floats
from leakbound._privacy_loss.facts import Facts
from leakbound.posterior._models.base import Model, Parameters
from leakbound.posterior._samplers.effort import past_refusing


def kind_of(model: Model | type[Model]) -> str:
    """Its name in plans and ledgers."""
    return model._kind


def prior_key(model: Model) -> str:
    """The argument that sets the strength of its prior."""
    return model._prior_key


def fields_of(model: Model) -> list[Field]:
    """The columns of a record, with any response last. A model that lacks some is refused."""
    return model._fields()


def parameter_count(model: Model) -> int:
    """Of one draw."""
    return model._parameter_count()


def sufficient_statistics(model: Model) -> SufficientStatistics | None:
    """The sums that can take the place of the records, if there are any."""
    return model._summary()


def needs_every_row(model: Model) -> bool:
    """Whether its guarantee under replace neighbors fails if the new record is dropped."""
    return model._replace_needs_every_row


def is_fixed(model: Model) -> bool:
    """Whether it has a mu, or both its prior and its tempering: nothing is left to calibrate."""
    return model._is_fixed


def scaled(model: Model, strength: float) -> Model:
    """With what was left out filled in. The leak grows with `strength`, which is about a mu."""
    return model._scaled(strength)


def with_room_for_sampling(model: Model, cost: Level, draws: int) -> Model:
    """With a total variation for an approximate sampler that takes next to none of the delta."""
    return model._with_room_for_sampling(cost, draws)


def exact_facts(model: Model, replace: bool, draws: int) -> Facts:
    """Dominating pairs of exact draws, when one record is replaced, or else added or removed."""
    return model._facts(replace, draws)


def require_size(model: Model, rows: int, replace: bool) -> None:
    """Refuse a number of records that contradicts what was declared to be public."""
    model._require_size(rows, replace)


def sampler(model: Model, data: Floats | Sums, draws: int) -> Iterator[Parameters]:
    """Refuse the data now, if ever. Nothing is drawn until the result is iterated over."""
    return model._sampler(data, draws)


def drawn_regardless(model: Model, data: Floats | Sums, draws: int) -> list[Parameters]:
    """After the charge, however long it takes. `sampler` must have accepted as many records."""
    with past_refusing():
        return model._draws(data, draws)


def can_be_shared(model: Model) -> bool:
    """Whether several rows can count as one record, with no change to what the model states."""
    if model.tempering is not None or model._is_fixed:
        return False
    return model._scaled(1e-3)._unit_weight is not None


def shared_by(model: Model, rows: int) -> Model:
    """One in which so many records together leak no more than one does in this."""
    return model if rows == 1 else model._shared_by(rows)


def labelled_like(stored: Model, given: Model) -> Model:
    """The stored model with the labels as they were given, whose types JSON does not keep."""
    return stored._labelled_like(given)
