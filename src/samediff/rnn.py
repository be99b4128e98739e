"""Recurrent cells, which take one step on (..., features), and layers, which take sequences.

For the layers:

- Sequences are (time, batch, features), or (batch, time, features) with `batch_first`.
- An initial state broadcasts to (batch, units). Absent states and biases are zeros.
- `lengths` gives each sequence's number of steps. Beyond it the input is ignored, the output is 0
  and the state is held.
- `direction` is "forward", "reverse" or "bidirectional". A reverse pass starts at the end of each
  sequence, and its outputs stay in the input's order.
- With both directions, weights and states gain a first axis of size 2, forward first. `merge` joins
  the two outputs: "concat" along the units, "sum", or "stack" along an axis before the units.
"""

from samediff.graph_api import hints as _hints
from samediff.ops.recurrent.cells import gru_cell, lstm_cell, sru_cell
from samediff.ops.recurrent.layers import gru, lstm_block, lstm_layer, sru

__all__ = ["gru", "gru_cell", "lstm_block", "lstm_cell", "lstm_layer", "sru", "sru_cell"]

_hints.add_to_namespace(__name__)
