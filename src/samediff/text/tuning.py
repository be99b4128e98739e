"""Trains a language model's adapters with `fit`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from os import PathLike
from typing import Any

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError, UnknownNameError
from samediff.editing.lora.structure import find_adapters
from samediff.editing.transaction import all_nodes, sparing_kept_weights
from samediff.facade import SameDiff
from samediff.formats.decoders.builder import EMBEDDING, GATING, INPUT
from samediff.formats.decoders.description import Decoder, DecoderConfig
from samediff.formats.decoders.graph_weights import adapters_of, weight_named
from samediff.graph.graph import Graph
from samediff.text.loss import next_token_loss
from samediff.text.resuming import restore_run
from samediff.text.rounding import rounded_products
from samediff.training import Adam, Checkpoints, History, Listener
from samediff.training.batches import checked_count
from samediff.training.config import resolve_config

Feeds = Mapping[str, Sequence[Array]]

RANK = 8
# A layer keeps about this many bytes for the backward pass, for each token and unit of width.
_KEPT_BYTES = 90
_MOST_KEPT_BYTES = 2 << 30


def finetune(
    sd: SameDiff,
    decoder: Decoder,
    data: Feeds,
    *,
    rank: int | None,
    alpha: float | None,
    targets: str | Sequence[str] | None,
    epochs: int | None,
    batch_size: int | None,
    learning_rate: float | None,
    recompute: bool | None,
    resume: bool | str | PathLike[str],
    seed: int | None,
    listeners: Listener | Iterable[Listener],
    **options: Any,
) -> History:
    """See `LanguageModel.finetune`. The options go to `fit`."""
    graph = sd._graph
    listeners = list(listeners) if isinstance(listeners, Iterable) else [listeners]
    if not isinstance(resume, bool):
        restore_run(graph, resume)
    elif resume and "fit" not in graph.training_progress:
        folders = (x.directory for x in listeners if isinstance(x, Checkpoints))
        if latest := next(filter(None, map(Checkpoints.latest, folders)), None):
            restore_run(graph, latest)
    stored = graph.training_progress.get("fit") if resume else None
    if epochs is None:
        epochs = stored["epochs"] if stored else 3
    if batch_size is None:
        batch_size = stored["order"]["batch_size"] if stored else 1
    epochs = checked_count(epochs, "epochs", least=0)
    batch_size = checked_count(batch_size, "batch_size")
    batches = math.ceil(len(data[INPUT]) / batch_size)
    _choose_update(graph, options, learning_rate, batches, is_resumed=bool(stored))
    _attach_adapters(sd, decoder, rank, alpha, targets, seed or 0)
    if recompute is None:
        tokens = min(batch_size, len(data[INPUT])) * max(map(len, data[INPUT]))
        recompute = _kept_bytes(decoder.config, tokens) > _MOST_KEPT_BYTES
    # The activation's derivative would keep more than all the rest of a layer, and is cheap.
    recomputed = "layers.*" if recompute else f"layers.*/{GATING}"
    with rounded_products(graph), _checkpoints(sd, recomputed), next_token_loss(graph) as loss:
        return sd.fit(
            data,
            loss=loss,
            epochs=epochs,
            batch_size=batch_size,
            seed=0 if seed is None and not stored else seed,
            resume=bool(resume),
            listeners=listeners,
            **options,
        )


def _choose_update(
    graph: Graph, options: dict[str, Any], rate: float | None, batches: int, is_resumed: bool
) -> None:
    """Put the updater and its settings into the options, and check them."""
    if options.get("updater") or options.get("config"):
        if rate is not None:
            raise ArgumentError("pass learning_rate or an updater with its own, not both")
    elif rate is not None or not is_resumed:
        # A few examples give few steps, which must be long and not lag; many give noisy ones.
        usual = min(max(5e-3 / math.sqrt(batches), 2e-4), 1.5e-3)
        options["updater"] = Adam(usual if rate is None else rate, beta1=0.7)
    if not is_resumed and not options.get("config"):
        options.setdefault("clip_global_norm", 1.0)
    own = inspect.signature(SameDiff.fit).parameters
    settings = {key: x for key, x in options.items() if key not in own}
    resolve_config(graph, options.get("config"), options.get("updater"), settings)


def _attach_adapters(
    sd: SameDiff,
    decoder: Decoder,
    rank: int | None,
    alpha: float | None,
    targets: str | Sequence[str] | None,
    seed: int,
) -> None:
    """Add adapters, unless the model has some, which must then be as asked."""
    if not find_adapters(sd._graph):
        rank = RANK if rank is None else checked_count(rank, "rank")
        modules = _modules(decoder, "*_proj" if targets is None else targets)
        weights = [weight_named(sd._graph, f"{x}.weight").name for x in modules]
        sd.add_lora(weights, rank=rank, alpha=2 * rank if alpha is None else alpha, seed=seed)
        return
    present = adapters_of(sd._graph)
    advice = "leave that out to go on with them, or load the model again"
    for each in present.values():
        for name, asked, own in ("rank", rank, 1), ("alpha", alpha, each.scale):
            if asked is not None and not math.isclose(asked, own * len(each.a)):
                raise ArgumentError(
                    f"the model's adapters have {name}={own * len(each.a):g}, not {asked}; {advice}"
                )
    if targets is not None and set(_modules(decoder, targets)) != set(present):
        raise ArgumentError(f"the model's adapters have other targets than {targets!r}; {advice}")


def _modules(decoder: Decoder, targets: str | Sequence[str]) -> list[str]:
    """The matrices whose paths end in one of these names or patterns."""
    paths = (x.removesuffix(".weight") for x in decoder.weights if x.endswith(".weight"))
    known = [x for x in paths if x != EMBEDDING and not x.endswith("norm")]
    found: set[str] = set()
    for target in targets if isinstance(targets, list | tuple) else [targets]:
        if not (matches := [x for x in known if fnmatchcase(f".{x}", f"*.{target}")]):
            names = ", ".join(sorted({x.rpartition(".")[2] for x in known}))
            raise UnknownNameError(f"no matrix matches the target {target!r}; there are {names}")
        found.update(matches)
    return sorted(found)


def _kept_bytes(config: DecoderConfig, tokens: int) -> int:
    return _KEPT_BYTES * tokens * config.width * len(config.layers)


@contextmanager
def _checkpoints(sd: SameDiff, pattern: str) -> Iterator[None]:
    """Within the context these name scopes are checkpoints, unless the graph has its own."""
    if any(x.checkpoints for x in all_nodes(sd._graph)):
        yield
        return

    def mark(scopes: list[str]) -> None:
        with sparing_kept_weights(sd._graph):
            sd.checkpoint(scopes)

    mark([pattern])
    try:
        yield
    finally:
        mark([])
