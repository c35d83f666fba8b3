"""Fine-tuning from cached states against running the whole encoder: python -m benchmarks.fine_tuning DATA ENCODER..."""

import sys
import time

import numpy as np
import torch

from benchmarks.plain_loop import train_step
from benchmarks.side_by_side import warm_plan
from benchmarks.whole_encoder import WholeEncoder
from fusion_models.batch import as_output
from fusion_models.training.feed import Feed, PreparedFeatures, batch_order, noise_seed
from fusion_models.training.member import Member
from fusion_models.training.pack import Pack
from fusion_models.training.recipe import Run


def train_whole(model: WholeEncoder, run: Run, feed: Feed) -> list[np.ndarray]:
    """The validation probabilities after each epoch."""
    config, history = run.recipe.config, []
    adam = torch.optim.Adam(model.groups, config.lr, fused=True)
    for epoch in range(config.epochs):
        torch.manual_seed(noise_seed(run.seed, epoch))
        posts = feed.training[batch_order(len(feed.training), run.seed, epoch)]
        for chosen in np.split(posts, range(config.batch_size, len(posts), config.batch_size)):
            labels, events = torch.tensor(feed.dataset.labels[chosen]), torch.tensor(feed.events[chosen])
            train_step(model.train(), adam, chosen, labels, events)  # type: ignore[arg-type]
        with torch.no_grad():
            logits = [as_output(model.eval()(chunk)).logit for chunk in np.array_split(feed.validation, 4)]
        history.append(torch.cat(logits).double().sigmoid().numpy())
    return history


def main(data: str, *encoders: str) -> None:
    torch.set_num_threads(1)
    print("| encoder | from the cache | whole encoder | ratio | largest gap |\n| --- | --- | --- | --- | --- |")
    for encoder in encoders:
        params = {"tune_layers": 2, "epochs": 1, "batch_size": 32}
        plan = warm_plan({"model": "textual", "data": data, "encoders": {"text": encoder}, "params": params})
        run, prepared = Run(plan.full.recipe({}), 0), PreparedFeatures(plan.dataset, torch.device("cpu"))
        pack = Pack([member := Member(run, keep_best=True)], prepared)
        whole = WholeEncoder(run, plan.corpus.posts["text"].tolist())
        started = time.process_time()
        pack.train()
        between = time.process_time()
        (probs,) = train_whole(whole, run, pack.feed)
        ours, theirs = between - started, time.process_time() - between
        gap = np.abs(probs - member.val_probs).max()
        print(f"| {encoder} | {ours:.1f} s | {theirs:.1f} s | {theirs / ours:.1f}× | {gap:.0e} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
