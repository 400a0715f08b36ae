"""`leakbound flow`: quantitative information flow of channels, and the risk of a table."""

from leakbound._cli.flow import axioms, choosing, measuring, tables
from leakbound._cli.options import command

app = command(
    "flow",
    help="""Measure a channel's leakage, or re-identification risk.

This is quantitative information flow. A channel is a matrix in a file, with a
row for each secret that holds the probability of each output.

For example:
  leakbound flow leakage examples/survey.csv --prior 0.9,0.1 --measure shannon
  leakbound flow table examples/randhie.csv --quasi-identifiers site,female
""",
)

app.command(measuring.leakage, sort_key=0)
app.command(measuring.capacity, sort_key=1)
app.command(choosing.refines, sort_key=2)
app.command(choosing.design, sort_key=3)
app.command(axioms.axioms, sort_key=4)
app.command(tables.table, sort_key=5)
app.command(tables.estimate, sort_key=6)
