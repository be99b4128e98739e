"""`finetune`: its loss and gradient beside NumPy's, what it learns from, and resuming."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from text import tiny_models
from text.numpy_llama import llama_logits, surprises

import samediff
from samediff.text import LanguageModel, loss
from samediff.training import Checkpoints, EarlyStopping, Listener, Sgd

TEXTS = ["Hello world", "the cat sat on the mat", "What is the capital of you", "Paris"]


def chat(*turns):
    return [{"role": ("user", "assistant")[i % 2], "content": x} for i, x in enumerate(turns)]


@pytest.fixture
def load(tmp_path):
    def load(*arguments, backend="reference", **settings):
        settings = {"num_hidden_layers": 1} | settings
        path = tiny_models.write_gguf(tmp_path / "model.gguf", *arguments, **settings)
        return LanguageModel.load(path, backend=backend)

    return load


def factors(model):
    return {x.name: x.value for x in model.graph.variables(kind="variable")}


class Batches(Listener):
    def on_fit_start(self, run):
        self.seen = []

    def on_iteration_start(self, run, feeds):
        self.seen.append(feeds)


@pytest.mark.parametrize(("recompute", "head"), [(False, "embed_tokens"), (True, "lm_head")])
def test_the_loss_and_its_gradient_are_numpys(load, monkeypatch, recompute, head):
    monkeypatch.setattr(loss, "CHUNK", 4)
    settings = {"num_hidden_layers": 2, "tie_word_embeddings": head == "embed_tokens"}
    model, config = load(**settings), tiny_models.config_of(**settings)
    random = np.random.default_rng(0)
    for x in model.graph.add_lora(["*_proj.weight", f"*{head}.weight"], rank=2, alpha=4):
        x.value = random.normal(0, 0.1, x.shape)
    start = {name: x.astype(float) for name, x in factors(model).items()}

    def expected(values):
        weights = tiny_models.weights_of(config)
        weights.setdefault("lm_head.weight", weights["model.embed_tokens.weight"])
        for name in (x.removesuffix("/lora_a") for x in values if x.endswith("/lora_a")):
            # An adapter of a tied matrix changes the logits, and not the look-up.
            own = name.replace("model.embed_tokens", "lm_head")
            update = values[f"{name}/lora_a"] @ values[f"{name}/lora_b"]
            weights[own] = weights[own] + 2 * update.T
        sequences = [[*model.tokenizer.encode(x), 2] for x in TEXTS]
        each = [surprises(llama_logits(config, weights, x[:-1]), x[1:]) for x in sequences]
        return np.concatenate(each).mean()

    options = {"updater": Sgd(1.0), "clip_global_norm": None, "recompute": recompute}
    history = model.finetune(TEXTS, epochs=1, batch_size=4, **options)
    assert history.losses[0] == pytest.approx(expected(start), rel=1e-5)
    for name, after in factors(model).items():
        direction = random.normal(0, 1e-5, after.shape)
        up, down = (expected(start | {name: start[name] + x}) for x in (direction, -direction))
        found = ((start[name] - after) * direction).sum()
        assert found == pytest.approx((up - down) / 2, rel=1e-3, abs=1e-10), name


@pytest.mark.parametrize("model_type", ["gemma2", "phi3", "qwen2"])
def test_the_loss_is_that_of_the_models_logits(load, model_type):
    model = load(model_type, "Q8_0")
    history = model.finetune(TEXTS[1:2], epochs=1, validation_data=TEXTS[2:3], learning_rate=0)
    for text, found in (TEXTS[1], history.losses[0]), (TEXTS[2], history.epochs[0].validation_loss):
        ids = [*model.tokenizer.encode(text), 2]
        logits = model.graph["logits"].eval({"input_ids": [ids[:-1]]})[0]
        assert found == pytest.approx(surprises(logits, ids[1:]).mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("example", "learned"),
    [
        ("Hello world", " world$"),
        ({"text": "Hello world", "messages": None, "id": 3}, " world$"),
        (chat("Hello", "a cat", "What", "Paris", "you"), "a cat$Paris$"),
        ({"messages": chat("<|im_end|>", "a cat")}, "a cat$"),
        ({"prompt": "the cat", "completion": " sat on"}, " sat on$"),
        ({"prompt": chat("a", "b", "c"), "completion": chat("", "mat")[1:]}, "mat$"),
    ],
)
def test_which_tokens_are_learned(load, example, learned):
    model, batches = load(), Batches()
    model.finetune([example], epochs=1, targets="q_proj", listeners=batches)
    (batch,) = batches.seen
    ids = batch["next_ids"][batch["is_learned"]]
    assert "".join("$" if x == 2 else model.tokenizer.decode([x]) for x in ids) == learned
    assert batch["input_ids"][0, 1:].tolist() == batch["next_ids"][0, :-1].tolist()


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ("Hello", {}, "must be a list"),
        ([], {}, "examples is empty"),
        (["a b", " "], {}, r"examples\[1\]: there is nothing to learn"),
        ([chat("Hello")], {}, r"examples\[0\]: there is nothing to learn"),
        (chat("Hello", "you"), {}, "a chat is a list of such messages"),
        (["a b", "z" * 512], {}, r"examples\[1\]: 513 tokens do not fit"),
        ([{"text": 3}], {}, "'text' must be a str"),
        (TEXTS, {"validation_data": [3]}, r"validation_data\[0\]"),
        (TEXTS, {"targets": "query"}, "there are down_proj, gate_proj"),
        (TEXTS, {"rank": 0}, "rank must be"),
        (TEXTS, {"epochs": 1.5}, "epochs must be"),
        (TEXTS, {"lr": 0.1}, "no training setting 'lr'"),
        (TEXTS, {"learning_rate": 0.1, "updater": Sgd()}, "not both"),
    ],
)
def test_a_mistake_is_named_and_adds_no_adapters(load, examples, options, message):
    model = load()
    with pytest.raises(samediff.SameDiffError, match=message):
        model.finetune(examples, **options)
    assert not factors(model)


def test_a_second_call_goes_on_and_generation_follows(load):
    model = load("llama", "Q4_0")
    examples = [chat("Hello", "the cat"), chat("What", "Paris")]
    assert model.generate(examples[0][:1], temperature=0, max_new_tokens=4) != "the cat"
    first = model.finetune(examples, learning_rate=0.02, epochs=8, batch_size=2)
    names = [x.name for x in model.graph.variables()]
    second = model.finetune(examples, rank=8, learning_rate=0.01, epochs=20, batch_size=2)
    assert second.losses[0] < first.losses[-1] < first.losses[0]
    assert [x.name for x in model.graph.variables()] == names
    assert (model.graph.inputs, model.graph.outputs) == (["input_ids"], ["logits"])
    for question, answer in examples:
        assert model.generate([question], temperature=0, max_new_tokens=9) == answer["content"]
    for options in {"rank": 4}, {"alpha": 1}, {"targets": "q_proj"}:
        with pytest.raises(samediff.ArgumentError, match="the model's adapters have"):
            model.finetune(examples, **options)


class Interrupt(Listener):
    def on_iteration_end(self, run, loss, values):
        if run.iteration == 5:
            raise KeyboardInterrupt


def test_a_resumed_run_ends_as_an_uninterrupted_one(load, tmp_path):
    def listeners():
        stopping = EarlyStopping("loss", patience=9, restore_best=True)
        return [stopping, Checkpoints(tmp_path / "run", every_iterations=5)]

    whole, stopped, options = load(), load(), {"rank": 2, "targets": ["v_proj"], "seed": 3}
    expected = whole.finetune(TEXTS, epochs=2, **options).losses
    with pytest.raises(KeyboardInterrupt):
        stopped.finetune(TEXTS, epochs=2, listeners=[*listeners(), Interrupt()], **options)
    assert stopped.graph.inputs == ["input_ids"]
    for model, resume in (stopped, True), (load(), True), (load(), tmp_path / "run"):
        assert model.finetune(TEXTS, resume=resume, listeners=listeners()).losses == expected
        np.testing.assert_equal(factors(model), factors(whole))
    with pytest.raises(samediff.ArgumentError, match="a checkpoint of another model"):
        load(seed=1).finetune(TEXTS, resume=tmp_path / "run")


def test_one_compiled_step_keeps_the_output_matrix_packed_and_few_logits(load):
    sd = load("gemma2", "Q8_0", backend="cpu", vocab_size=4096).graph
    sd.add_lora("*down_proj.weight", rank=2)
    with loss.next_token_loss(sd._graph) as total:
        step = sd.train_step(loss=total, updater=Sgd(0))
        for shape in (1, 1), (3, 7), (2, 500):
            ids = np.arange(np.prod(shape)).reshape(shape)
            found = step({"input_ids": ids, "next_ids": ids, "is_learned": ids % 9 < 8})
        logits = sd["logits"].eval({"input_ids": ids}, backend="reference")[ids % 9 < 8]
        assert found == pytest.approx(surprises(logits, ids[ids % 9 < 8]).mean(), rel=1e-3)
        assert step.compilations == 1
        wide = [x for x in step.explain().splitlines() if "4096" in x]
    assert sum("by q8_0" in x for x in wide) == 2
    assert not [x for x in wide if "length" in x]


def test_the_saliency_example_gives_numpys_gradient(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SAMEDIFF_BACKEND", "reference")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/answer_saliency.py"))
    path = tiny_models.write_gguf(tmp_path / "model.gguf", num_hidden_layers=1)
    example["main"](path, "Hello world")
    found = [float(x) for x in re.findall(r"' +(\d+\.\d+)", capsys.readouterr().out)]

    config = tiny_models.config_of(num_hidden_layers=1)
    weights, ids = (
        tiny_models.weights_of(config),
        [*map(tiny_models.TOKENS.index, ["Hello", "Ġworld"])],
    )
    for _ in range(2):
        ids.append(llama_logits(config, weights, ids)[-1].argmax())
    vectors = weights["model.embed_tokens.weight"][ids[:-1]].astype(float)
    steps = 1e-6 * np.eye(vectors.size).reshape(-1, *vectors.shape)[: 2 * vectors.shape[1]]
    base, *moved = (
        surprises(llama_logits(config, weights, ids[:-1], vectors + x)[1:], ids[2:]).sum()
        for x in (0, *steps)
    )
    slopes = (np.reshape(moved, (2, -1)) - base) / 1e-6
    np.testing.assert_allclose(found, np.linalg.norm(slopes, axis=1), atol=2e-3)
