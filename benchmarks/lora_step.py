"""Times a LoRA step on Q4_0 beside PEFT's in float32, and measures their peak memory.

    python benchmarks/lora_step.py FOLDER [ROWS LENGTH]

FOLDER holds a model as `Q4_0.gguf`, and in `hf` as transformers saves it. Both sides adapt all the
layers' matrices at rank 8, and take the loss of every token of one batch, clip, and update with
Adam. Each runs in a process of its own. Peak memory needs Linux's /proc.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
from instruction_set import hold_to_avx2
from processes import apart, peak_mebibytes

RANK, ALPHA, RATE = 8, 16, 1e-4
ROUNDS, WARM_UP, STEPS = 2, 2, 5
TEXT = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def report(starts, first_loss):
    """The seconds of each step once warm, the peak MiB, and the loss before any update."""
    return np.diff(starts)[WARM_UP:].tolist(), peak_mebibytes(), first_loss


def ours(folder, rows, length):
    from samediff.text import LanguageModel
    from samediff.training import Listener

    starts, batches = [], []

    class Clock(Listener):
        def on_iteration_start(self, run, feeds):
            starts.append(time.perf_counter())
            batches.append(dict(feeds))

    model = LanguageModel.load(folder / "Q4_0.gguf")
    ids = np.resize(model.tokenizer.encode(TEXT), (rows, length))
    history = model.finetune(
        [model.tokenizer.decode(row) for row in ids],
        rank=RANK,
        alpha=ALPHA,
        learning_rate=RATE,
        epochs=WARM_UP + STEPS + 1,
        batch_size=rows,
        listeners=Clock(),
        verbose=False,
    )
    return report(starts, history.losses[0]), batches[0]


def theirs(folder, batch):
    import peft
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    base = transformers.AutoModelForCausalLM.from_pretrained(folder / "hf", dtype=torch.float32)
    config = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear")
    model = peft.get_peft_model(base, config).train()
    factors = [x for x in model.parameters() if x.requires_grad]
    optimiser = torch.optim.Adam(factors, RATE)
    ids = torch.tensor(batch["input_ids"])
    labels = torch.tensor(np.where(batch["is_learned"], batch["next_ids"], -100))
    starts, losses = [time.perf_counter()], []
    for _ in range(WARM_UP + STEPS):
        loss = model(ids, labels=labels, shift_labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(factors, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
        starts.append(time.perf_counter())
    return report(starts, losses[0])


def main(folder, rows=4, length=128):
    runs = {"samediff, Q4_0": [], "PEFT, float32": []}
    for _ in range(ROUNDS):
        ((own, batch),) = apart(ours, folder, rows, length)
        for results, new in zip(runs.values(), [own, *apart(theirs, folder, batch)], strict=True):
            results.append(new)
    print(f"| Batch of {batch['input_ids'].shape} | Step, s | Peak MiB | First loss |")
    print("|---" * 4 + "|")
    figures = []
    for name, results in runs.items():
        times, peaks, losses = zip(*results, strict=True)
        seconds, peak = statistics.median(x for each in times for x in each), max(peaks)
        print(f"| {name} | {seconds:.2f} | {peak:.0f} | {losses[0]:.3f} |")
        figures.append((seconds, peak))
    (seconds, peak), (peer_seconds, peer_peak) = figures
    print(f"\n{peer_seconds / seconds:.2f} times as fast, in {peak / peer_peak:.2f} of the memory")


if __name__ == "__main__":
    hold_to_avx2()
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
