"""Adapters in a folder of Hugging Face's PEFT: a configuration, and the factors as safetensors."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from samediff.core.dtypes import Array
from samediff.core.errors import FormatError, ModelNotFoundError, SaveError, UnsupportedError
from samediff.editing.lora.modules import Factors
from samediff.formats.atomic import write_atomically
from samediff.formats.reading import reading

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_PREFIX = "base_model.model."
_KEY = re.compile(r"(.+)\.lora_([AB])\.weight")
_DTYPES = {"F16": np.float16, "BF16": ml_dtypes.bfloat16, "F32": np.float32, "F64": np.float64}
# Settings under which the same factors would compute something else.
_VARIANTS = "use_dora", "use_qalora", "alora_invocation_tokens", "layer_replication"


def write(factors: Mapping[str, Factors], folder: Path, task: str | None = None) -> None:
    settings = {name: (len(x.a), x.scale * len(x.a)) for name, x in factors.items()}
    ((rank, alpha), _), *_ = Counter(settings.values()).most_common()
    config = {
        "peft_type": "LORA",
        "task_type": task,
        "r": rank,
        "lora_alpha": alpha,
        "target_modules": list(factors),
        "rank_pattern": {re.escape(x): y for x, (y, _) in settings.items() if y != rank},
        "alpha_pattern": {re.escape(x): y for x, (_, y) in settings.items() if y != alpha},
    }
    arrays = {
        f"{_PREFIX}{name}.lora_{letter}.weight": np.ascontiguousarray(
            x, np.promote_types(x.dtype, "f4")
        )
        for name, each in factors.items()
        for letter, x in (("A", each.a), ("B", each.b))
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SaveError(f"cannot save {folder}: {error.strerror}") from None
    write_atomically(folder / _WEIGHTS, [safetensors.numpy.save(arrays, {"format": "pt"})])
    write_atomically(folder / _CONFIG, [json.dumps(config, indent=2).encode()])


def read(folder: Path) -> dict[str, Factors]:
    for file in folder / _CONFIG, folder / _WEIGHTS:
        if not file.is_file():
            raise ModelNotFoundError(f"there is no file {file}")
    with reading(folder):
        config = json.loads((folder / _CONFIG).read_bytes())
        if config.get("peft_type") != "LORA":
            raise UnsupportedError(f"{folder} is of the type {config.get('peft_type')}, not LORA")
        if variant := next(filter(config.get, _VARIANTS), None):
            raise UnsupportedError(f"{folder} has {variant}, which is not supported")
        pairs: dict[str, dict[str, Array]] = {}
        content = (folder / _WEIGHTS).read_bytes()
        for key, entry in safetensors.deserialize(content):  # type: ignore[no-untyped-call]
            if not (parts := _KEY.fullmatch(key.removeprefix(_PREFIX))):
                raise UnsupportedError(f"{folder} has {key!r}, which is not a factor of an adapter")
            array = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]]).reshape(entry["shape"])
            pairs.setdefault(parts[1], {})[parts[2]] = array
        if not pairs or any(
            len(x) < 2 or not all(y.size for y in x.values()) for x in pairs.values()
        ):
            raise FormatError(f"{folder} must have both factors of each adapter")
        return {
            x: Factors(y["A"], y["B"], _scale(config, x, len(y["A"])))
            for x, y in sorted(pairs.items())
        }


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    alpha = config.get("lora_alpha", 8)
    for pattern, own in (config.get("alpha_pattern") or {}).items():
        # PEFT takes these as regular expressions, and one from a file could run for ever.
        name = re.sub(r"\\(.)", r"\1", pattern)
        if re.search(r"(?<!\\)[*+?|({\[$]", pattern):
            raise UnsupportedError(f"alpha_pattern must list modules by name, got {pattern!r}")
        if name in (module, f"^{module}") or module.endswith(f".{name}"):
            alpha = own
            break
    return float(alpha / (math.sqrt(rank) if config.get("use_rslora") else rank))
