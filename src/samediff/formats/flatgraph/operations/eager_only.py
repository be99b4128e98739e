"""Refuses the ops that Java runs only on arrays, and so cannot put in a file."""

from __future__ import annotations

from samediff.formats.flatgraph.operations.table import refuses

# Their classes cannot tell a graph the dtypes of their results.
OUTSIDE_GRAPHS = """
    broadcastadd broadcastsub broadcastrsub broadcastmul broadcastdiv broadcastrdiv broadcastcopy
    broadcast_max broadcast_min broadcast_amax broadcast_amin broadcast_equalto broadcast_notequal
    broadcast_greaterthan broadcast_greaterthanorequal broadcast_lessthan broadcast_lessthanorequal
    sgd_updater nesterovs_updater adam_updater ams_grad_updater ada_max_updater nadam_updater
    adabelief_updater ada_grad_updater ada_delta_updater rms_prop_updater
    encode_bitmap decode_bitmap encode_threshold decode_threshold
    cbow skipgram compat_string_split print_variable print_affinity savev2 restorev2
""".split()  # noqa: SIM905
# Their constructors leave a variable among the float arguments.
NOT_SAVED = ("axpy", "RelativeError", "BinaryRelativeError", "BinaryMinimalRelativeError")

for _name in OUTSIDE_GRAPHS:
    refuses(_name, "which Java cannot put in a graph")
for _name in NOT_SAVED:
    refuses(_name, "which Java cannot save")
refuses("broadcastgradientargs", "which has no kernel in Java")
refuses("invoke", "which calls a function that Java does not save with the graph")
refuses("ExternalErrorsFn", "which stands for gradients that a Java program supplies")
for _name in (
    *("While", "gradientbackwards", "grid_free", "meta_postulate", "meta_predicate"),
    *("meta_predicate_inverted", "meta_reduce"),
):
    refuses(_name, "which has no kernel in Java")
