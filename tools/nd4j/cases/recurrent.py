"""Recurrent layers and cells."""

import numpy as np

from nd4j.case import Case, Fault, native, uniform
from nd4j.cases.losses import NO_OUTPUT_TYPES
from nd4j.jvm import java
from samediff import concat, rnn

LOST_INPUTS = Fault(
    "lstmLayer",
    "The gradient is wrong when there are lengths or initial states.",
    "Java copies the graph before it differentiates, and the copy has no lengths and takes the "
    "cell state for the hidden state.",
)
SOFTPLUS_SLOPE = Fault(
    "lstmLayer",
    "The gradient is wrong with the softplus activation.",
    "It differs from finite differences of Java's own result.",
)
GRU_GRADIENT = Fault(
    "gru", "The gradient is wrong.", "It differs from finite differences of Java's own result."
)
SWAPPED_INPUTS = Fault(
    "lstmblock",
    "It throws, though the same op works when it is imported from TensorFlow.",
    "Java passes x and the length in each other's place.",
)
UNTRIED = dict.fromkeys(("op.sru", "op.sruCell"), "Java cannot add it to a graph")

TIME, BATCH, FEATURES, UNITS = 4, 2, 5, 3
X, STEP = uniform(TIME, BATCH, FEATURES), uniform(BATCH, FEATURES)
H, C = uniform(BATCH, UNITS), uniform(BATCH, UNITS)
CASES = []


def small(*shape):
    return uniform(*shape, low=-0.5, high=0.5)


def built(name, **fields):
    builder = java[name].builder()
    for field, value in fields.items():
        builder = getattr(builder, field)(value)
    return builder.build()


LAYOUTS = {"TNS": (0, 1, 2), "NST": (1, 2, 0), "NTS": (1, 0, 2), "T2NS": (0, 1, 2)}
DIRECTIONS = {
    "FWD": {},
    "BWD": {"direction": "reverse"},
    "BIDIR_SUM": {"direction": "bidirectional", "merge": "sum"},
    "BIDIR_CONCAT": {"direction": "bidirectional", "merge": "concat"},
    "BIDIR_EXTRA_DIM": {"direction": "bidirectional", "merge": "stack"},
}
ALL_RESULTS = {"retFullSequence": True, "retLastH": True, "retLastC": True}


def lstm_layer(
    label,
    given="bias",
    layout="TNS",
    direction="FWD",
    config=None,
    settings=None,
    *,
    x=X,
    sides="java ours",
    **options,
):
    """`given` names the optional inputs. `config` is for Java, and `settings` are for us."""
    both, batch = (2,) * direction.startswith("BIDIR"), x.shape[1]
    shapes = {"wx": (FEATURES, 4 * UNITS), "wh": (UNITS, 4 * UNITS), "bias": (4 * UNITS,)}
    shapes |= {"h": (batch, UNITS), "c": (batch, UNITS), "peepholes": (3 * UNITS,)}
    names = ["wx", "wh", *given.split()]
    lengths = np.int32([3, 2])
    arrays = [
        lengths if name == "lengths" else small(*both, *shapes[name]).astype(x.dtype)
        for name in names
    ]

    def theirs(sd, x, *parts):
        get = dict(zip(names, parts, strict=True)).get
        weights = built(
            "LSTMLayerWeights",
            weights=get("wx"),
            rWeights=get("wh"),
            bias=get("bias"),
            peepholeWeights=get("peepholes"),
        )
        fields = (
            ALL_RESULTS | {"lstmdataformat": layout, "directionMode": direction} | (config or {})
        )
        return sd.rnn().lstmLayer(
            x, get("c"), get("h"), get("lengths"), weights, built("LSTMLayerConfig", **fields)
        )

    def ours(sd, x, *parts):
        named = dict(zip(names, parts, strict=True)) | DIRECTIONS[direction] | (settings or {})
        return rnn.lstm_layer(x, batch_first=layout[0] == "N", **named)

    calls = theirs if "java" in sides else None, ours if "ours" in sides else None
    CASES.append(
        Case("rnn.lstmLayer", label, [x.transpose(LAYOUTS[layout]), *arrays], *calls, **options)
    )


for direction in list(DIRECTIONS)[:4]:
    for layout in ("TNS", "NTS", "NST"):
        lstm_layer(
            f"{direction}-{layout}",
            "bias",
            layout,
            direction,
            sides="java" if layout == "NST" else "java ours",
        )
    lstm_layer(
        f"{direction}-lengths",
        "bias lengths",
        "NTS",
        direction,
        same=direction != "BWD",
        gradient_fault=LOST_INPUTS,
    )
    lstm_layer(f"{direction}-peepholes", "bias peepholes", "TNS", direction)
    lstm_layer(f"{direction}-states", "bias h c", "TNS", direction, sides="ours")
    lstm_layer(
        f"{direction}-java-states",
        "bias h c",
        "TNS",
        direction,
        sides="java",
        gradient_fault=LOST_INPUTS,
    )
lstm_layer("stacked", "bias", "T2NS", "BIDIR_EXTRA_DIM", same=False)
lstm_layer("stacked-batch-first", "bias", "NTS", "BIDIR_EXTRA_DIM", sides="ours")
lstm_layer("no-bias", "")
lstm_layer("float32", x=X.astype("f4"))
lstm_layer("one-example", "bias", "NTS", x=X[:, :1])
lstm_layer("one-step", x=X[:1])
for state in "hc":
    lstm_layer(f"only-{state}", f"bias {state}", sides="ours")
    lstm_layer(f"java-only-{state}", f"bias {state}", sides="java")
lstm_layer("everything", "bias lengths h c peepholes", sides="ours")
lstm_layer("clipped", config={"cellClip": 0.25}, settings={"cell_clip": 0.25})
for wanted in ALL_RESULTS:
    lstm_layer(wanted, config={name: name == wanted for name in ALL_RESULTS}, sides="java")
for name in ("RELU", "SIGMOID", "SOFTSIGN", "SOFTPLUS"):
    fault = SOFTPLUS_SLOPE if name == "SOFTPLUS" else None
    lstm_layer(
        f"java-{name}", config={"cellAct": name, "outAct": name}, sides="java", gradient_fault=fault
    )
# ND4J's hard sigmoid has a slope of 0.2 in float32.
lstm_layer(
    "gates",
    config={"gateAct": "HARD_SIGMOID"},
    settings={"gate_activation": "hard_sigmoid"},
    tolerance=1e-7,
)
# Java's `cellAct` acts on the output, and its `outAct` on the cell.
lstm_layer("java-cell", config={"cellAct": "SOFTSIGN"}, settings={"output_activation": "softsign"})
for spec in (
    "relu",
    "identity",
    "leaky_relu",
    "elu",
    "softsign",
    "softplus",
    ("affine", 0.5, 0.25),
    ("scaled_tanh", 1.5, 0.5),
    ("thresholded_relu", 0.125),
):
    name = spec if isinstance(spec, str) else spec[0]
    if spec in ("relu", "softsign", "softplus"):
        lstm_layer(f"cell-{name}", settings={"cell_activation": spec}, sides="ours")
    lstm_layer(
        f"both-{name}",
        settings={"cell_activation": spec, "output_activation": spec},
        sides="ours",
        # With parameters it is a loop, whose gradient Java may never finish.
        differentiable=name
        not in ("leaky_relu", "elu", "affine", "scaled_tanh", "thresholded_relu"),
    )

BLOCK = [
    C,
    H,
    small(FEATURES + UNITS, 4 * UNITS),
    small(UNITS),
    small(UNITS),
    small(UNITS),
    small(4 * UNITS),
]


def block_parts(weights, wci, wcf, wco, bias, peepholes, **config):
    fields = {
        "inputPeepholeWeights": wci,
        "forgetPeepholeWeights": wcf,
        "outputPeepholeWeights": wco,
    }
    return built("LSTMWeights", weights=weights, bias=bias, **fields), built(
        "LSTMConfiguration", peepHole=peepholes, forgetBias=0.5, **config
    )


def block_settings(weights, wci, wcf, wco, bias, peepholes, clip):
    # A file holds only the inputs that it uses, and Java rejects other feeds.
    joined = concat([wci, wcf, wco]) * peepholes
    return {
        "weights": weights,
        "bias": bias,
        "peepholes": joined,
        "forget_bias": 0.5,
        "cell_clip": clip or None,
        "return_gates": True,
    }


def lstm_block(label, peepholes, clip, layout):
    def cell(sd, x, c, h, *parts):
        return sd.rnn().lstmCell(x, c, h, *block_parts(*parts, peepholes, clippingCellValue=clip))

    def our_cell(sd, x, c, h, *parts):
        return rnn.lstm_cell(x, c, h, **block_settings(*parts, peepholes, clip))

    def block(sd, *inputs):
        ints = [int(peepholes), list(LAYOUTS).index(layout)]
        return native(
            sd, "lstmBlock", [sd.constant(np.array(TIME)), *inputs], ints=ints, floats=[0.5, clip]
        )

    def our_block(sd, x, c, h, *parts):
        return rnn.lstm_block(
            np.array(TIME),
            x,
            c,
            h,
            batch_first=layout == "NTS",
            **block_settings(*parts, peepholes, clip),
        )

    CASES.append(Case("rnn.lstmCell", label, [STEP, *BLOCK], cell, our_cell))
    CASES.append(
        Case(
            "rnn.lstmblock",
            label,
            [X.transpose(LAYOUTS[layout]), *BLOCK],
            block,
            None if layout == "NST" else our_block,
        )
    )


lstm_block("plain", False, 0.0, "TNS")
lstm_block("peepholes", True, 0.0, "NTS")
lstm_block("clipped", True, 0.5, "NST")

GRU = [X, H, small(FEATURES, 3 * UNITS), small(UNITS, 3 * UNITS), small(3 * UNITS)]
GRU_CELL = [
    STEP,
    H,
    small(FEATURES + UNITS, 2 * UNITS),
    small(FEATURES + UNITS, UNITS),
    small(2 * UNITS),
    small(UNITS),
]
SRU = [uniform(BATCH, UNITS, TIME), C, small(3 * UNITS, UNITS), small(2 * UNITS)]


def gru_cell(sd, x, h, *parts):
    fields = dict(zip(("ruWeight", "cWeight", "ruBias", "cBias"), parts, strict=True))
    return sd.rnn().gruCell(x, h, built("GRUWeights", **fields))


def sru(sd, x, c, weights, bias, mask=None):
    return java["recurrent.SRU"](
        sd, x, c, mask, built("SRUWeights", weights=weights, bias=bias)
    ).outputVariables()


def our_sru(sd, x, c, weights, bias, mask=None):
    results = rnn.sru(x.transpose((0, 2, 1)), c, mask, weights.T, bias, batch_first=True)
    return [y.transpose((0, 2, 1)) for y in results]


def gru_gradients(*arrays):
    """By complex steps, which are exact to rounding."""
    *inputs, grad = arrays

    def total(x, h, wx, wh, bias):
        result = 0
        for step, weights in zip(x, grad, strict=True):
            given, held = np.split(step @ wx + bias, 3, 1), np.split(h @ wh, 3, 1)
            reset, update = (1 / (1 + np.exp(-given[i] - held[i])) for i in range(2))
            h = update * h + (1 - update) * np.tanh(given[2] + reset * held[2])
            result += (h * weights).sum()
        return result

    def slopes(i, x):
        moved = x + 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
        return np.reshape(
            [total(*inputs[:i], y, *inputs[i + 1 :]).imag * 1e30 for y in moved], x.shape
        )

    return [slopes(i, x) for i, x in enumerate(inputs)]


CASES += [
    Case(
        "rnn.gru",
        "reset-after",
        GRU,
        lambda sd, *a: sd.rnn().gru(*a),
        lambda sd, *a: rnn.gru(*a, reset_after=True)[0],
        gradient_fault=GRU_GRADIENT,
    ),
    Case(
        "op.gru_bp",
        "plain",
        [*GRU, uniform(TIME, BATCH, UNITS)],
        lambda sd, *a: java.GRUBp(sd, *a).outputVariables(),
        fault=GRU_GRADIENT,
        expected=gru_gradients,
        differentiable=False,
    ),
    Case("rnn.gru", "reset-before", GRU, ours=lambda sd, *a: rnn.gru(*a, direction="reverse")),
    Case(
        "rnn.gruCell",
        "gates",
        GRU_CELL,
        gru_cell,
        lambda sd, *a: rnn.gru_cell(*a, return_gates=True),
    ),
    Case("rnn.sru", "plain", SRU, sru, our_sru, fault=NO_OUTPUT_TYPES),
    Case("rnn.sru", "masked", [*SRU, H], ours=our_sru),
    Case(
        "rnn.sruCell",
        "plain",
        [H, C, SRU[2].T, SRU[3]],
        lambda sd, x, c, w, b: java.SRUCell(
            sd, x, c, built("SRUWeights", weights=w, bias=b)
        ).outputVariables(),
        lambda sd, *a: rnn.sru_cell(*a),
        fault=NO_OUTPUT_TYPES,
    ),
    Case(
        "rnn.lstmblock",
        "namespace",
        [X, *BLOCK],
        lambda sd, x, c, h, *a: sd.rnn().lstmblock(
            sd.constant(np.array(TIME)), x, c, h, *block_parts(*a, False)
        ),
        fault=SWAPPED_INPUTS,
    ),
]
