"""The workloads on a GPU, at equal precision: no contender may round float32 to TF32."""

import functools
from dataclasses import replace

from workloads import elementwise, finetuning, models, training
from workloads.base import graph_function


def zeta_samediff(*arrays):
    return graph_function(arrays, lambda sd, x, q: [sd.math.zeta(x, q)])


def _torch_contenders(steps):
    return {
        "PyTorch": steps,
        "torch.compile": functools.partial(steps, compiled="default"),
        "torch.compile, CUDA graphs": functools.partial(steps, compiled="reduce-overhead"),
    }


_DIVISION, _ZETA, *_ = elementwise.WORKLOADS
_MLP, *_ = training.WORKLOADS
(_FINETUNING,) = finetuning.WORKLOADS

WORKLOADS = {
    _DIVISION: replace(
        elementwise.WORKLOADS[_DIVISION],
        contenders=elementwise.DIVISION
        | {"PyTorch": functools.partial(elementwise.division_torch, compiled=False)},
        mark=1,
    ),
    _ZETA: replace(
        elementwise.WORKLOADS[_ZETA],
        contenders={
            "samediff": zeta_samediff,
            "PyTorch": elementwise.zeta_torch,
            "torch.compile": functools.partial(elementwise.zeta_torch, compiled=True),
            "JAX": elementwise.zeta_jax,
        },
        mark=1.5,
    ),
    _MLP: replace(
        training.WORKLOADS[_MLP],
        contenders=training.CONTENDERS | _torch_contenders(training.steps_torch),
        mark=1.5,
    ),
    _FINETUNING: replace(
        finetuning.WORKLOADS[_FINETUNING],
        inputs=functools.partial(finetuning.starting_point, files=models.seeded_minilm_files),
        contenders={
            "samediff": finetuning.steps_samediff,
            **_torch_contenders(finetuning.steps_torch),
            "JAX": finetuning.steps_jax,
        },
        mark=1,
    ),
}
