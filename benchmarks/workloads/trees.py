"""Tree ensembles that were trained on scikit-learn's digits, as their converters write them."""

import functools

from workloads import models
from workloads.base import Workload
from workloads.inference import model_onnxruntime, model_samediff, one_shape

_LOADERS = {"samediff": model_samediff, "onnxruntime": model_onnxruntime}


def _write(name, path):
    import onnx
    from onnx_files import FILES

    path.parent.mkdir(parents=True, exist_ok=True)
    FILES[name].make(path)
    model = onnx.load(path)
    # Python's dicts would take onnxruntime longer than the trees do.
    if (last := model.graph.node[-1]).op_type == "ZipMap":
        last.CopyFrom(onnx.helper.make_node("Identity", last.input, last.output))
        scores = onnx.helper.make_tensor_value_info(last.output[0], 1, [None, None])
        model.graph.output[-1].CopyFrom(scores)
    # LightGBM's converter declares one label, and onnxruntime would log that in every call.
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, path)


def _inputs(name, rows):
    from onnx_files import digits

    return models.exported(name, functools.partial(_write, name)), digits()[0][:rows]


WORKLOADS = {
    f"{name} of 100 rounds, {rows:,} x 64": Workload(
        functools.partial(_inputs, name, rows),
        {x: functools.partial(one_shape, load) for x, load in _LOADERS.items()},
        1,
        1e-5,
    )
    for name in ("random forest", "gradient boosting", "XGBoost", "LightGBM")
    for rows in (1, 1797)
}
