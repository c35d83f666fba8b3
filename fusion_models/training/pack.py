"""Trains a pack: members on one stream of batches, each as if it were alone."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice, product, repeat

import numpy as np
import torch
from torch import nn

from fusion_models.batch import Batch, probabilities_of
from fusion_models.features.source import to_device
from fusion_models.metrics import equalising_weights, score
from fusion_models.training.failures import StackFailure, Stalled, describe_failure, is_gpu_fault, is_out_of_memory
from fusion_models.training.feed import Feed, PreparedFeatures, batch_order
from fusion_models.training.gpu_stack import GpuStack
from fusion_models.training.learners import Learner, Single, Stack
from fusion_models.training.loss import Targets
from fusion_models.training.member import Member
from fusion_models.training.stackable import stacking_key
from fusion_models.training.trained import Trained, to_arrays

# A step keeps the activations of all a stack's members, and those of sequences are large.
_LARGEST_SEQUENCE_STACK = 6
# A learner takes several steps in a row, while its weights are in the processor's cache.
_POSTS_PER_TURN = 512


@contextmanager
def _failing_alone(members: list[Member]) -> Iterator[None]:
    try:
        yield
    except (Exception, Stalled) as error:
        if is_out_of_memory(error) or is_gpu_fault(error):  # the pack's fault or the worker's, not a member's
            raise
        reason, traceback = describe_failure(error, members[0].run.recipe.architecture)
        if len(members) > 1:
            raise StackFailure(reason) from error
        members[0].fail(reason, traceback, retryable=isinstance(error, Stalled))


class Pack:
    """Its members are on the same stream. Those at the same step of the same seed share their batches."""

    def __init__(
        self, members: list[Member], prepared: PreparedFeatures, on_build: Callable[[], None] = lambda: None
    ) -> None:
        self.feed = Feed(prepared, members[0].run)
        self.models: dict[Member, nn.Module] = {}
        self.stacking_keys: dict[Member, str | None] = {}
        for member in (member for member in members if not member.done):
            on_build()
            with _failing_alone([member]):
                build = partial(member.run.recipe.build, self.feed.shapes)
                self.models[member] = model = self.feed.build(member.run, is_new=member.weights is None)
                # cuDNN's LSTM cannot take its weights from a stack.
                stays_alone = self.feed.has_sequences and (member.repeatable or self.feed.device.type != "cpu")
                self.stacking_keys[member] = None if stays_alone else stacking_key(model, build, self.feed.shapes)
                member.parameters = sum(parameter.numel() for parameter in model.parameters())
        self.learners = self._learners([member for member in members if not member.done])

    def _learners(self, members: list[Member]) -> list[Learner]:
        learners: list[Learner] = []
        for alike in self._groups(members):
            with _failing_alone(alike):
                models, device = [self.models[member] for member in alike], self.feed.device
                stacks = self.stacking_keys[alike[0]] and (len(alike) > 1 or not self.feed.has_sequences)
                stack = Stack if device.type == "cpu" else GpuStack
                learners.append(stack(alike, models, device) if stacks else Single(alike[0], models[0], device))
        return learners

    def _groups(self, members: list[Member]) -> Iterator[list[Member]]:
        together: dict[object, list[Member]] = defaultdict(list)
        for member in members:
            key = self.stacking_keys[member]
            # Sequences stack only on one seed's batches, since other batches have other lengths.
            place = key, member.epoch, member.step, self.feed.has_sequences and member.run.seed
            together[place if key else member].append(member)
        for alike in together.values():
            count = math.ceil(len(alike) / _LARGEST_SEQUENCE_STACK) if self.feed.has_sequences else 1
            yield from (alike[start::count] for start in range(count))

    def train(self, until: int | None = None) -> None:
        """Until every member is done or at epoch `until`. Members that are not done then hold their state."""
        for _ in self.steps(until):
            pass
        self.hold_state()

    def steps(self, until: int | None = None) -> Iterator[None]:
        """Trains, and yields after each step of each learner. It can be left at any of them."""
        while due := [each for each in self.learners if until is None or each.position[0] < until]:
            last = min(learner.position for learner in due)
            by_seeds = defaultdict(list)
            for learner in due:
                if learner.position == last:
                    by_seeds[learner.seeds].append(learner)
            for seeds, learners in by_seeds.items():
                yield from self._run_epoch(seeds, learners)
            self._repack()
            yield

    def hold_state(self) -> None:
        for learner in self.learners:
            learner.hold_state()

    def _repack(self) -> None:
        """Into the stacks that a new pack would make of the members that are left, since rounding depends on them."""
        changed = {
            self.stacking_keys[member] or learner
            for learner in self.learners
            for member in learner.members
            if member.done
        }
        undone = [each for each in self.learners if (self.stacking_keys[each.members[0]] or each) in changed]
        for learner in undone:
            learner.hold_state()
            self.learners.remove(learner)
        left = {member for learner in undone for member in learner.members if not member.done}
        self.learners += self._learners([member for member in self.models if member in left])

    def _targets(self, learner: Learner, orders: np.ndarray) -> Iterator[Targets]:
        feed, classes = self.feed, self.feed.shapes.classes
        orders = np.broadcast_to(orders, (len(learner.members), orders.shape[1]))
        kinds = [member.run.recipe.params["loss_weighting"] for member in learner.members]
        weights = {kind: feed.dataset.loss_weights(feed.training, kind) for kind in set(kinds)}
        columns = (
            feed.dataset.labels[feed.training].astype(np.float32 if classes == 2 else np.int64)[orders],
            feed.events[feed.training][orders],
            np.stack([weights[kind][order] for kind, order in zip(kinds, orders, strict=True)]),
        )
        steps = [to_device(np.ascontiguousarray(column), feed.device).split(feed.batch_size, 1) for column in columns]
        return islice(map(Targets, *steps, repeat(classes)), learner.position[1], None)

    def _each_learner(
        self,
        learners: list[Learner],
        chunks: list[np.ndarray],
        action: Callable[[Learner, Batch], None],
        distinct: bool,
    ) -> Iterator[None]:
        feed = self.feed
        is_alone = feed.has_sequences or len(learners) == 1 or not chunks
        turn = 1 if is_alone else max(1, _POSTS_PER_TURN // len(chunks[0]))
        for start in range(0, len(chunks), turn):
            started = time.perf_counter()
            batches = [feed.batch(chunk, distinct) for chunk in chunks[start : start + turn]]
            for learner, batch in product(learners, batches):
                if learner.members[0].error is None:
                    with _failing_alone(learner.members):
                        action(learner, batch)
                    seconds = (time.perf_counter() - started) / len(learner.members)
                    for member in learner.members:
                        member.seconds += seconds
                    yield
                    started = time.perf_counter()

    def _run_epoch(self, seeds: tuple[int, ...], learners: list[Learner]) -> Iterator[None]:
        feed, (epoch, first_step) = self.feed, learners[0].position
        orders = np.stack([batch_order(len(feed.training), seed, epoch) for seed in seeds])
        posts = feed.training[orders]
        targets = {learner: self._targets(learner, orders) for learner in learners}
        logits: dict[Learner, list[torch.Tensor]] = defaultdict(list)

        def step(learner: Learner, batch: Batch) -> None:
            learner.loss_sum += learner.step(batch, next(targets[learner]))
            learner.steps_taken = learner.position[1] + 1

        @torch.no_grad()
        def validate(learner: Learner, batch: Batch) -> None:
            logits[learner].append(learner.logits(batch))

        for learner in learners:
            learner.start_epoch(feed.steps_per_epoch, feed.device)
            learner.model.train()
        steps = [step.ravel() for step in np.hsplit(posts, range(feed.batch_size, posts.shape[1], feed.batch_size))]
        distinct = len(seeds) == 1  # members with posts of their own project every row anyway
        yield from self._each_learner(learners, steps[first_step:], step, distinct)

        chunks = feed.scoring_chunks(feed.validation)
        for learner in learners:
            learner.model.eval()
        yield from self._each_learner(learners, [feed.validation[chunk] for chunk in chunks], validate, distinct=True)

        in_post_order = np.concatenate(chunks).argsort()
        for learner in learners:
            if learner.members[0].error is None:
                train_loss = (learner.loss_sum / posts.shape[1]).cpu().numpy()
                self._close_epoch(learner, train_loss, torch.cat(logits[learner], dim=1).cpu()[:, in_post_order])
            learner.end_epoch()

    def _close_epoch(self, learner: Learner, train_loss: np.ndarray, logits: torch.Tensor) -> None:
        feed, classes = self.feed, self.feed.dataset.classes
        is_finite = logits.isfinite().flatten(1).all(1).numpy() & np.isfinite(train_loss)
        probs = probabilities_of(logits.nan_to_num(), len(classes)).numpy()
        labels = feed.dataset.labels[feed.validation]
        weights = feed.dataset.score_weights(feed.validation)
        scores = {f"val_{name}": values for name, values in score(labels, probs, weights, classes).items()}
        by_group = equalising_weights(feed.dataset.groups[feed.validation])
        scores |= {"val_accuracy_by_group": np.average(classes.called(probs) == labels, axis=1, weights=by_group)}
        scores |= {"train_loss": train_loss}
        for position, member in enumerate(learner.members):
            if not is_finite[position]:
                member.fail(f"diverged in epoch {member.epoch + 1}: the loss is not finite")
            elif member.record({name: float(values[position]) for name, values in scores.items()}) and member.keep_best:
                fitted = {name: to_arrays(fitted.tensors) for name, fitted in feed.preprocessing.items()}
                fitted |= {name: source.encoding.arrays for name, source in feed.own_sources.items()}
                shapes = feed.shapes
                member.best = Trained(learner.weights(position), fitted, shapes.widths, shapes.events, shapes.classes)
                member.val_probs = probs[position]
