"""What to give in place of something that was mistaken for a mechanism."""

from leakbound._core.levels import Level


def way_to_mechanism(value: object) -> str:
    """It goes by attributes and names, since most of these classes are in higher layers."""
    kind = type(value)
    names = {base.__name__ for base in kind.__mro__}
    own = getattr(kind, "mechanism", None)
    # Opacus's `accountant.mechanism()` gives the accountant's name.
    if hasattr(kind, "to_mechanism") or (isinstance(value, str) and value == "leakbound"):
        return "give the accountant's to_mechanism()"
    if isinstance(value, Level) or names & {"Curve", "RenyiCurve"}:
        return "wrap it in lb.Declared(...)"
    if isinstance(value, list | tuple):
        return "join several with lb.compose(*parts)"
    if "DpEvent" in names:
        return "convert it with leakbound.integrations.dp_accounting.mechanism_from_event"
    if "Guarantee" in names:
        return "give the mechanism that went into lb.account"
    if "Ledger" in names:
        return "a ledger's guarantee is its budget, so give lb.Declared(ledger.budget)"
    if hasattr(kind, "planned"):
        return "give its .planned"
    if own is not None:
        return "give its .mechanism(...)" if callable(own) else "give its .mechanism"
    if callable(value):
        return "call it first"
    return "describe the release, as with lb.Gaussian(sigma=2) or lb.dpsgd(...)"
