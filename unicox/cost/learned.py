"""A trained cost model for any chip, and its file: safetensors, with what it reads in the metadata."""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np
import safetensors.numpy

import hwdesc
from hwdesc.errors import Diagnostic
from hwdesc.model import Chip
from unicox.cost import familiarity, inputs, networks, profiles, trees
from unicox.cost.analytical import AnalyticalModel
from unicox.cost.tokens import COLUMNS, Tokens, encode
from unicox.runtime import files
from unicox.runtime.files import decode_versioned
from unicox.summary import Summary

VERSION = 1
KINDS = (*networks.KINDS, "trees")
IMPORTANCE = "importance."

_KEY = "unicox"
_AT_ONCE = 128  # summaries, whose activations then stay in a cache
_MOST_SCORE = 60.0
_CAUTION = 0.5  # standard deviations
_MOST_CORRECTION = math.log(4)


class _Metadata(msgspec.Struct):
    version: int
    kind: str
    names: tuple[str, ...]
    networks: tuple[str, ...]
    meanings: tuple[str, ...]
    measured: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Learned:
    """It reads the columns `names`, and was trained on `networks`, with instructions of these `meanings`.

    `measured` has each instruction that it saw timed on a real processor, as `mcpu/instr`. A network's
    `arrays` are its parameters, the `mean` and `scale` of each column, and for each parameter its
    `importance.`: how far the scores of past training data move with it. A residual model also has each
    column's `low` and `high`, and the hardware that it has `seen`. Each row of that has a `level`: the log
    of the factor by which all of its estimates are off, as where an instruction's `cost` was guessed.
    """

    kind: str
    names: tuple[str, ...]
    arrays: Mapping[str, np.ndarray] = field(repr=False)
    networks: tuple[str, ...] = ()
    meanings: tuple[str, ...] = ()
    measured: tuple[str, ...] = ()

    def on(self, chip: Chip | str | os.PathLike[str]) -> "LearnedModel":
        """The model for one chip's kernels, which has `predict(summaries)`."""
        return LearnedModel(self, hwdesc.load(chip))

    @property
    def reads_profiles(self) -> bool:
        return self.kind == networks.RESIDUAL

    @property
    def predicts_time(self) -> bool:
        """Whether its scores are the logs of cycles as they are, and not only up to a constant."""
        return self.reads_profiles and inputs.ESTIMATE in self.names

    def encode(self, summaries: Sequence[Summary], chip: Chip) -> Tokens:
        return (profiles.encode if self.reads_profiles else encode)(summaries, chip)

    def scores(self, tokens: Tokens) -> np.ndarray:
        """The log of each program's cycles."""
        tokens = tokens.only(self.names)
        if self.kind == "trees":
            return inputs.prior(tokens) + trees.score(self.arrays, inputs.pool(tokens))
        return inputs.prior(tokens) + self.correct(tokens)

    def correct(self, tokens: Tokens) -> np.ndarray:
        """What a network adds to each program's prior. Where an ensemble disagrees, it expects the worse."""
        members = self.ask_members(tokens)
        corrections = members.mean(axis=0) + _CAUTION * members.std(axis=0)
        if not self.predicts_time:
            return corrections
        level, trust = self.find_level(tokens)
        return level + trust * corrections.clip(-_MOST_CORRECTION, _MOST_CORRECTION)

    def find_level(self, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """For each profile, the level of its hardware as far as that is trusted, and the trust."""
        nearest, trust = familiarity.find_nearest(self.arrays["seen"], tokens)
        return trust * self.arrays["level"][nearest], trust

    def ask_members(self, tokens: Tokens) -> np.ndarray:
        """What each member of a network's ensemble adds to each program's prior."""
        values = self.standardize(tokens)
        parts = (slice(start, start + _AT_ONCE) for start in range(0, len(values), _AT_ONCE))
        found = [
            networks.score(np, self.kind, self.arrays, values[rows], tokens.mask[rows]) for rows in parts
        ]
        return np.concatenate(found, axis=1) if found else np.zeros((1, 0), np.float32)

    def standardize(self, tokens: Tokens) -> np.ndarray:
        """A residual model doesn't extrapolate: a value outside those that it saw counts as the nearest."""
        values = inputs.sequences(tokens)
        if self.reads_profiles:
            values = values.clip(self.arrays["low"], self.arrays["high"])
        return (values - self.arrays["mean"]) * self.arrays["scale"]

    def save(self, path: str | os.PathLike[str]) -> None:
        metadata = _Metadata(VERSION, self.kind, self.names, self.networks, self.meanings, self.measured)
        arrays = {name: np.ascontiguousarray(array) for name, array in self.arrays.items()}
        files.replace(path, safetensors.numpy.save(arrays, {_KEY: json.dumps(msgspec.to_builtins(metadata))}))


@dataclass(frozen=True)
class LearnedModel:
    learned: Learned
    chip: Chip

    def predict(self, summaries: Sequence[Summary]) -> list[float]:
        """Seconds if it `predicts_time`, and otherwise costs in proportion to those, within a workload."""
        scores = self.learned.scores(self.learned.encode(summaries, self.chip)).astype(float)
        return (np.exp(scores.clip(-_MOST_SCORE, _MOST_SCORE)) / self._clock).tolist()

    def compute_factors(self, summaries: Sequence[Summary]) -> np.ndarray:
        """Each time over the analytical model's, if it `predicts_time`."""
        tokens = self.learned.encode(summaries, self.chip).only(self.learned.names)
        return np.exp(self.learned.correct(tokens).astype(float))

    def compute_level(self, summary: Summary) -> float:
        """The part of a kernel's factor that all kernels with its instruction share."""
        tokens = self.learned.encode([summary], self.chip).only(self.learned.names)
        return math.exp(self.learned.find_level(tokens)[0][0]) if self.learned.predicts_time else 1

    def explain_doubt(self, summary: Summary) -> str | None:
        """Why it corrects the analytical model little for this kernel's instruction, or not at all."""
        if not self.learned.predicts_time or not (instr := profiles.find_instr(summary, self.chip)):
            return None
        reason = familiarity.explain_distance(self.learned.arrays["seen"], self._describe([instr.name]))
        return (
            reason and f"`{self.chip.name}` lies outside the chips that the cost model learnt from: {reason}"
        )

    def corrects(self, instrs: Iterable[str]) -> bool:
        """Whether it changes the analytical model's time for any kernel with one of these instructions."""
        if not self.learned.predicts_time:
            return True
        described = self._describe([name if name in self.chip.instrs else None for name in instrs] or [None])
        return bool(self.learned.find_level(described)[1].any())

    def _describe(self, instrs: Sequence[str | None]) -> Tokens:
        return profiles.describe_instrs(self.chip, instrs).only(familiarity.list_columns(self.learned.names))

    @cached_property
    def _clock(self) -> float:
        return AnalyticalModel.from_chip(self.chip).figures.clock


def list_columns(kind: str) -> tuple[str, ...]:
    """All that a model of this kind can read."""
    return profiles.COLUMNS if kind == networks.RESIDUAL else COLUMNS


def on_processor(chip: Chip, instr: str | None) -> str:
    return f"{chip.target.options.get('mcpu', '')}/{instr}"


def read(path: str | os.PathLike[str]) -> Learned:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stored = decode_versioned((file.metadata() or {})[_KEY], _Metadata, VERSION, f"`{path}`")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (it is no dict)
        if "seen" in arrays:  # the first files had no levels
            arrays.setdefault("level", np.zeros(arrays["seen"].shape[:1], np.float32))
        model = Learned(stored.kind, stored.names, arrays, stored.networks, stored.meanings, stored.measured)
        for name in (name for name in model.names if name not in list_columns(model.kind)):
            message = f"`{path}` reads the feature `{name}`, which this unicox doesn't have"
            raise hwdesc.Error(Diagnostic(message, hint="upgrade unicox, or train the model again"))
        _try_out(model)
    except OSError as error:
        raise hwdesc.Error(f"can't read `{path}`: {error.strerror or error}") from None
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise hwdesc.Error(f"`{path}` is no cost model, or it is damaged: {cause}") from None
    return model


def _try_out(model: Learned) -> None:
    columns = len(model.names)
    blank = Tokens(0, model.names, np.zeros((1, 1, columns), np.float32), np.ones((1, 1), bool))
    if model.kind not in KINDS:
        raise ValueError(f"its kind is {model.kind!r}")
    if not all(np.isfinite(array).all() for array in model.arrays.values()):
        raise ValueError("a weight is not a number")
    if model.kind == "trees":
        if not trees.is_sound(model.arrays, inputs.pool(blank).shape[1]):
            raise ValueError("a tree leads nowhere")
    else:
        shapes = networks.shapes(model.kind, columns)
        shapes |= {IMPORTANCE + name: shape for name, shape in shapes.items()}
        shapes |= dict.fromkeys(["mean", "scale", *["low", "high"] * model.reads_profiles], (columns,))
        if model.reads_profiles:
            shapes["seen"] = max(len(model.arrays["seen"]), 1), len(familiarity.list_columns(model.names))
            shapes["level"] = shapes["seen"][:1]
        for name, shape in shapes.items():
            if model.arrays[name].shape != shape or model.arrays[name].dtype != np.float32:
                raise ValueError(f"`{name}` is not float32{list(shape)}")
    with np.errstate(all="ignore"):
        if not np.isfinite(model.scores(blank)).all():
            raise ValueError("its scores overflow")
