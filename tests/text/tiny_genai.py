"""Writes tiny models in the form of onnxruntime-genai's builder, and runs them in onnxruntime."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from text.tiny_models import config_of, head_size_of, weights_of, write_tokenizer

_CONTRIBUTED = "MatMulNBits", "GatherBlockQuantized", "GroupQueryAttention", "SkipSimplified"
_BLOCK = 32


def onnxruntime_logits(folder, ids):
    """Those of each position, with activations in float32, from a cache that starts empty."""
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    model = onnx.load(folder / decoder["filename"])
    for attribute in (x for node in model.graph.node for x in node.attribute):
        if attribute.name in ("accuracy_level", "sliding_window_cache"):
            attribute.i = 0
    session = onnxruntime.InferenceSession(model.SerializeToString())
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    feeds = {x.name: empty for x in session.get_inputs()}
    feeds |= {"input_ids": ids[None], "attention_mask": np.ones_like(ids[None])}
    return session.run(["logits"], feeds)[0][0]


def write_genai(folder, model_type="llama", bits=None, *, edit=None, **settings):
    """A folder for llama, mistral, qwen2, qwen3 or gemma2. `edit` may change the ONNX graph."""
    folder, config = Path(folder), config_of(model_type, **settings)
    folder.mkdir(parents=True, exist_ok=True)
    graph = _Writer(config, bits).graph()
    if edit:
        edit(graph)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    (folder / "model.onnx.data").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    sizes = {x: config[x] for x in ("num_hidden_layers", "num_key_value_heads")}
    description = {
        "type": model_type,
        "context_length": config["max_position_embeddings"],
        "bos_token_id": config["bos_token_id"],
        "eos_token_id": config["eos_token_id"],
        "decoder": {"filename": "model.onnx", "head_size": head_size_of(config), **sizes},
    }
    (folder / "genai_config.json").write_text(json.dumps({"model": description}))
    write_tokenizer(folder)
    return folder


class _Writer:
    def __init__(self, config, bits):
        self.config, self.bits, self.weights = config, bits, weights_of(config)
        self.size, self.nodes, self.stored = head_size_of(config), [], {}
        self.is_gemma = config["model_type"] == "gemma2"
        self.inputs = [
            helper.make_tensor_value_info(x, TensorProto.INT64, ["batch", x])
            for x in ("input_ids", "attention_mask")
        ]

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"{kind}_{len(self.nodes)}_{n}" for n in range(outputs)]
        domain = "com.microsoft" if kind.startswith(_CONTRIBUTED) else ""
        self.nodes.append(helper.make_node(kind, names, results, domain=domain, **attributes))
        return results if outputs > 1 else results[0]

    def constant(self, values, name=None):
        name = name or f"constant_{len(self.stored)}"
        self.stored[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def graph(self):
        config = self.config
        count = self.op("ReduceSum", "attention_mask", [1], keepdims=0)
        total = self.op("Gather", self.op("Shape", "attention_mask"), 1)
        lengths = self.op("Sub", count, [1]), total
        self.lengths = [self.op("Cast", x, to=TensorProto.INT32) for x in lengths]
        rates = config["rope_theta"] ** -(np.arange(0, self.size, 2) / self.size)
        angles = np.outer(np.arange(config["max_position_embeddings"]), rates).astype(np.float32)
        self.tables = self.constant(np.cos(angles), "cos"), self.constant(np.sin(angles), "sin")
        x, added = self.embeddings(), None
        for number in range(config["num_hidden_layers"]):
            x, added = self.layer(x, added, number)
        head = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
        logits = self.linear(self.norm(x, added, "model.norm")[0], head)
        if cap := np.float32(config.get("final_logit_softcapping", 0)):
            self.op("Mul", self.op("Tanh", self.op("Div", logits, cap)), cap)
        self.nodes[-1].output[0] = "logits"
        outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)]
        return helper.make_graph(self.nodes, "decoder", self.inputs, outputs, self.stored.values())

    def matrix(self, *modules):
        """The names of its constants, and its shape."""
        name, values = modules[0], np.concatenate([self.weights[f"{x}.weight"] for x in modules])
        if not self.bits:
            return [self.constant(values.T, name)], values.shape
        blocks, middle = values.reshape(len(values), -1, _BLOCK), 2 ** (self.bits - 1)
        scales = abs(blocks).max(-1) / (middle - 1)
        codes = (np.rint(blocks / scales[..., None]) + middle).astype(np.uint8)
        codes = codes[..., ::2] | codes[..., 1::2] << 4 if self.bits == 4 else codes
        return [self.constant(codes, name), self.constant(scales, f"{name}.scales")], values.shape

    def embeddings(self):
        (data, *scales), (rows, columns) = self.matrix("model.embed_tokens")
        if self.bits:
            data = self.op("Reshape", data, [rows, columns * self.bits // 8])
            layout = {"bits": self.bits, "block_size": _BLOCK}
            x = self.op("GatherBlockQuantized", data, "input_ids", *scales, **layout)
        else:
            x = self.op("Gather", self.op("Transpose", data, perm=[1, 0]), "input_ids")
        return self.op("Mul", x, np.float32(columns**0.5)) if self.is_gemma else x

    def linear(self, x, *modules):
        names, (rows, columns) = self.matrix(*modules)
        layout = {"K": columns, "N": rows, "bits": self.bits, "block_size": _BLOCK}
        y = (
            self.op("MatMulNBits", x, *names, **layout)
            if self.bits
            else self.op("MatMul", x, *names)
        )
        if f"{modules[0]}.bias" not in self.weights:
            return y
        return self.op("Add", y, np.concatenate([self.weights[f"{x}.bias"] for x in modules]))

    def norm(self, x, added, module):
        """The norm of the sum, and the sum."""
        gain, epsilon = (
            self.weights[f"{module}.weight"] + self.is_gemma,
            self.config["rms_norm_eps"],
        )
        if added is None:
            return self.op("SimplifiedLayerNormalization", x, gain, epsilon=epsilon), x
        kind = "SkipSimplifiedLayerNormalization"
        y, _, _, total = self.op(kind, x, added, gain, outputs=4, epsilon=epsilon)
        self.nodes[-1].output[1:3] = "", ""
        return y, total

    def layer(self, x, added, number):
        path = f"model.layers.{number}"
        y, x = self.norm(x, added, f"{path}.input_layernorm")
        y = self.attention(y, f"{path}.self_attn", number)
        if self.is_gemma:
            y, _ = self.norm(y, None, f"{path}.post_attention_layernorm")
        name = "pre_feedforward" if self.is_gemma else "post_attention"
        y, x = self.norm(x, y, f"{path}.{name}_layernorm")
        gate, up = (self.linear(y, f"{path}.mlp.{name}_proj") for name in ("gate", "up"))
        if self.is_gemma:
            gate = self.op("Gelu", gate, approximate="tanh")
        else:
            gate = self.op("Mul", gate, self.op("Sigmoid", gate))
        y = self.linear(self.op("Mul", gate, up), f"{path}.mlp.down_proj")
        return x, self.norm(y, None, f"{path}.post_feedforward_layernorm")[
            0
        ] if self.is_gemma else y

    def attention(self, x, path, number):
        config = self.config
        heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
        parts = [self.linear(x, *(f"{path}.{name}_proj" for name in "qkv")), "", ""]
        if f"{path}.q_norm.weight" in self.weights:
            sizes = [n * self.size for n in (heads, groups, groups)]
            parts = self.op("Split", parts[0], sizes, outputs=3, axis=-1)
            for n, name in enumerate("qk"):
                by_head = self.op("Reshape", parts[n], [0, -1, self.size])
                y, _ = self.norm(by_head, None, f"{path}.{name}_norm")
                parts[n] = self.op("Reshape", y, [0, -1, sizes[n]])
        past = [f"past_key_values.{number}.{name}" for name in ("key", "value")]
        shape = "batch", groups, "past", self.size
        self.inputs += [helper.make_tensor_value_info(x, TensorProto.FLOAT, shape) for x in past]
        has_window = not (self.is_gemma and number % 2)
        y, _, _ = self.op(
            "GroupQueryAttention",
            *(*parts, *past, *self.lengths, *self.tables),
            outputs=3,
            num_heads=heads,
            kv_num_heads=groups,
            do_rotary=1,
            softcap=config.get("attn_logit_softcapping", 0.0),
            local_window_size=config.get("sliding_window", -1) if has_window else -1,
        )
        return self.linear(y, f"{path}.o_proj")
