"""The one language for filters, figures of merit and design goals.

`grammar` parses an expression into a `Term`, which computes one value for each row. The rows may be
stored in a dataset, predicted by a model or just simulated. `functions` lists the figures of merit,
and `goals` turns an expression, or a shorthand for one, into something to maximise.
"""
